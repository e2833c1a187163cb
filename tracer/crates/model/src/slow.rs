//! What `run --slow` found in an interval, or in several.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::explanation::{End, Episode, Step, Stuck};
use super::{Cgroup, Name, Threads};

/// A sum keeps this many episodes, and of one program's no more than half as many.
const MAX_EPISODES: usize = 2000;
/// Programs past this many are not counted, and deadlocks not listed.
const MAX_PROGRAMS: usize = 4096;
const MAX_DEADLOCKS: usize = 64;

/// A process's name and cgroup.
pub type Program = (Name, Option<Cgroup>);

#[derive(Clone, Debug, Default)]
pub struct Slow {
    pub threshold_ns: u64,
    /// The worst few. See [`Self::tidy`].
    pub episodes: Vec<Episode>,
    /// Every episode that ended, be it listed or not.
    pub counts: BTreeMap<Program, SlowCount>,
    /// Each is the threads of a cycle, as they were last seen.
    pub deadlocks: Vec<Deadlock>,
}

#[derive(Clone, Debug)]
pub struct Deadlock {
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
    pub seen: Option<jiff::Timestamp>,
    pub threads: Vec<Stuck>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlowCount {
    pub count: u64,
    pub ns: u64,
}

impl Deadlock {
    fn is_same_as(&self, other: &Self) -> bool {
        let tid = |thread: &Stuck| thread.step.group.tid;
        self.host == other.host && (self.threads.iter().map(tid)).eq(other.threads.iter().map(tid))
    }
}

impl SlowCount {
    pub fn add(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.ns = self.ns.saturating_add(other.ns);
    }
}

impl Threads {
    /// Equal families on two hosts are not one.
    fn set_host(&mut self, host: &Name) {
        self.family = FixedState::default().hash_one((self.family, host));
        self.host = Some(host.clone());
    }

    pub fn is_same_program(&self, other: &Self) -> bool {
        self.host == other.host && self.program() == other.program()
    }

    pub fn program(&self) -> Program {
        (self.processes.comm.clone(), self.processes.cgroup.clone())
    }
}

impl Slow {
    pub fn count(&mut self, program: Program, count: SlowCount) {
        if self.counts.len() < MAX_PROGRAMS || self.counts.contains_key(&program) {
            self.counts.entry(program).or_default().add(count);
        }
    }

    /// Of every episode and deadlock.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let paths = self.episodes.iter().flat_map(|episode| &episode.paths);
        let deadlocked = self.deadlocks.iter().flat_map(|deadlock| &deadlock.threads);
        (paths.flat_map(|path| &path.steps).map(|step| &**step))
            .chain(deadlocked.map(|it| &it.step))
    }

    /// Those that are not a thread's wait in one of the deadlocks.
    pub fn episodes_besides_deadlocks(&self) -> impl Iterator<Item = &Episode> {
        let is_deadlocked = |episode: &Episode| {
            episode
                .paths
                .first()
                .is_some_and(|path| path.cause().end == Some(End::Deadlock))
        };
        (self.episodes.iter())
            .filter(move |episode| self.deadlocks.is_empty() || !is_deadlocked(episode))
    }

    pub fn sum(sum: &mut Option<Box<Self>>, later: Option<Box<Self>>) {
        let Some(later) = later else { return };
        let sum = sum.get_or_insert_default();
        sum.threshold_ns = later.threshold_ns;
        (later.counts.into_iter()).for_each(|(program, count)| sum.count(program, count));
        for deadlock in later.deadlocks {
            sum.deadlocks.retain(|known| !known.is_same_as(&deadlock));
            sum.deadlocks
                .extend((sum.deadlocks.len() < MAX_DEADLOCKS).then_some(deadlock));
        }
        sum.episodes.extend(later.episodes);
        if sum.episodes.len() >= 2 * MAX_EPISODES {
            sum.tidy();
        }
    }

    /// Drops what an episode was stored as while it was going on, and all but the worst. The longest comes first.
    pub fn tidy(&mut self) {
        let episodes = &mut self.episodes;
        let identity = |it: &Episode| {
            (
                it.host.clone(),
                // A request may pass from one thread to another.
                it.group.tid.filter(|_| !it.is_request),
                it.is_request.then(|| it.group.program()),
                it.start_ns,
            )
        };
        episodes.sort_by_key(|episode| (identity(episode), Reverse(episode.ns)));
        episodes.dedup_by(|shorter, longer| {
            let is_same = shorter.is_ongoing && identity(shorter) == identity(longer);
            // The last verdict stands, unless the episode was cut off and so told no more.
            let is_cut_off = longer.is_ongoing
                || longer.paths.first().is_some_and(|path| {
                    matches!(
                        path.cause().end,
                        Some(
                            End::StillWaiting
                                | End::Killed
                                | End::Deadlock
                                | End::Missed
                                | End::Forgotten
                        )
                    )
                });
            longer.is_background &= !(is_same && is_cut_off) || shorter.is_background;
            is_same
        });
        episodes.sort_by_key(|episode| (episode.is_background, Reverse(episode.ns)));
        let mut kept: HashMap<Program, usize> = HashMap::default();
        episodes.retain(|episode| {
            let kept = kept.entry(episode.group.program()).or_default();
            *kept += 1;
            *kept <= MAX_EPISODES / 2
        });
        episodes.truncate(MAX_EPISODES);
        episodes.sort_by_key(|episode| Reverse(episode.ns));
    }

    /// Says which host it is of, for a sum over several.
    pub fn set_host(&mut self, host: &Name) {
        for episode in &mut self.episodes {
            episode.host = Some(host.clone());
            episode.group.set_host(host);
            for step in episode.paths.iter_mut().flat_map(|path| &mut path.steps) {
                Arc::make_mut(step).group.set_host(host);
            }
        }
        (self.deadlocks.iter_mut()).for_each(|deadlock| deadlock.host = Some(host.clone()));
    }

    /// Keeps what is of the process groups that pass, and the counts of the programs that do. Returns the other episodes.
    pub fn retain(
        &mut self,
        passes: impl Fn(&Threads) -> bool,
        is_counted: impl Fn(&Program) -> bool,
    ) -> Vec<Episode> {
        let others = Vec::from_iter(self.episodes.extract_if(.., |it| !passes(&it.group)));
        (self.deadlocks).retain(|deadlock| {
            deadlock
                .threads
                .iter()
                .any(|thread| passes(&thread.step.group))
        });
        self.counts.retain(|program, _| is_counted(program));
        others
    }
}
