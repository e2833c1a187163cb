//! Keeps a log that stays on from holding files that nobody runs, and names that no longer hold.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::sideband::Sideband;
use crate::source::live::Live;
use crate::source::stacks::Samples;
use crate::stack::{Names, Owner};

/// A deleted file is closed at the first round in which no process maps it.
const ROUND: Duration = Duration::from_secs(1);
/// Any other is likely to be run again, so it waits for one of these.
const ROUNDS_TO_A_THOROUGH_ONE: u32 = 10;
/// In a thorough round, this many processes are asked whether they still map a deleted file.
const PRUNED_AT_ONCE: usize = 4;
/// No more files are closed while this many are waiting to be named.
const MAX_BACKLOG: usize = 64;
/// Most files are named in a millisecond or two, so one call waits for several.
const NAMING_AT_ONCE: Duration = Duration::from_millis(8);

pub struct Upkeep {
    due: Instant,
    rounds: u32,
    /// The process that was asked last.
    last_pruned: u32,
}

impl Upkeep {
    pub fn new() -> Self {
        Self {
            due: Instant::now() + ROUND,
            rounds: 0,
            last_pruned: 0,
        }
    }

    /// Takes in the names that are ready, and does a round if one is due. The ring of samples should just have been read.
    ///
    /// What was sampled in a file is named before the file is closed. Unless `has_time`, that is done without debug data.
    pub fn tend(
        &mut self,
        live: &Live,
        samples: &mut Samples<Sideband>,
        names: &mut Names,
        has_time: bool,
    ) {
        let now = Instant::now();
        if now >= self.due && names.backlog() < MAX_BACKLOG {
            (self.due, self.rounds) = (now + ROUND, self.rounds + 1);
            self.close_unused(live, samples, names, has_time);
        }
        let (walker, stacks) = (&samples.frames.walker, &samples.keeper.stacks);
        let until = Instant::now() + NAMING_AT_ONCE;
        while Instant::now() < until && names.advance(walker, stacks, until) {}
        samples.frames.walker.release();
    }

    fn close_unused(
        &mut self,
        live: &Live,
        samples: &mut Samples<Sideband>,
        names: &mut Names,
        has_time: bool,
    ) {
        let is_thorough = self.rounds.is_multiple_of(ROUNDS_TO_A_THOROUGH_ONE);
        let living = HashMap::from_iter(live.living().map(|(tid, pid)| (pid.0, tid.0)));
        // A process that is not among them has sent its last sample.
        samples.drain();
        if samples.is_behind {
            return;
        }
        if is_thorough {
            self.prune(samples, &living);
            let stalled = std::mem::take(&mut samples.frames.stalled);
            live.forget_sites(|who| stalled.contains(&who.pid));
            // A file's key stays the same when it, or a directory above it, is renamed.
            live.forget_objects();
        }
        let (frames, stacks) = (&mut samples.frames, &samples.keeper.stacks);
        // One that was born meanwhile has its mappings read again.
        frames.mappings.maps.retain(|pid| living.contains_key(&pid));
        frames.processes.retain(|pid, _| living.contains_key(pid));
        let unused = frames.walker.unused(&frames.mappings.maps, is_thorough);
        if !unused.is_empty() {
            let hurry = (!has_time).then_some("it was closed while tracer had no time to spare");
            names.ask_before_closing(&frames.walker, stacks, &unused, hurry);
            frames.walker.close(&unused);
        }
        if unused.has_overwritten {
            live.forget_sites(|_| true);
        }
    }

    fn prune(&mut self, samples: &mut Samples<Sideband>, living: &HashMap<u32, u32>) {
        let frames = &mut samples.frames;
        let mut users = frames.walker.users_of_deleted(&frames.mappings.maps);
        // Each has its turn, from the one after the last.
        let after = self.last_pruned + 1;
        users.sort_unstable_by_key(|pid| pid.wrapping_sub(after));
        users.dedup();
        for pid in users.into_iter().take(PRUNED_AT_ONCE) {
            self.last_pruned = pid;
            if let Some(&tid) = living.get(&pid) {
                let owner = Owner {
                    pid,
                    tid,
                    start_ns: 0,
                };
                frames.mappings.prune(&frames.walker.workers, owner);
            }
        }
    }
}
