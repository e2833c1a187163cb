//! `run --slow`: watches the threads' vigils, has the stacks of long sleeps taken, and says when the event log is worth reading.
//!
//! Reading it is a *look*. All of this is paid for from allowances, so that no machine can make it cost more.

mod allowance;
mod track;

use std::time::Duration;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use tracer_common::abi::{Identity, mark};
use tracer_common::vigil::{Credit, Opening, Stint, Vigil, long_ns};

use self::allowance::Allowance;
pub use self::allowance::Work;
use self::track::{Sight, StackWish, Track};
use super::event_log::EventLog;
use super::live::{Live, comm_name};
use crate::model::event::{Event, Lessons, Listener};
use crate::model::{Pid, Selection, StackId, Tid};
use crate::sys::shared::{SharedArray, place};

const MS: u64 = 1_000_000;
/// The vigils are read three times in the threshold, within these bounds.
const PAUSES_NS: (u64, u64) = (5 * MS, 100 * MS);
/// A look waits this long for more to look at, unless the log is about to wrap or the interval ends.
const PATIENCE_NS: u64 = 1000 * MS;
/// When the judgement of idle waits is checked again: after it has changed, and otherwise.
const REVIEWS_NS: (u64, u64) = (3000 * MS, 60_000 * MS);
/// What a sample is expected to cost, and how many may be taken between two reads of the ring.
const SAMPLE_NS: u64 = 100_000;
const SAMPLES_AT_ONCE: u64 = 24;
const MAX_SUSPICIONS: usize = 1 << 16;

/// A look that is wanted.
#[derive(Clone, Copy)]
struct Wish {
    since_ns: u64,
    /// When it is to be made at the latest. If that is never, it only keeps an episode's events from being overwritten.
    due_ns: u64,
}

impl Wish {
    fn add(wish: &mut Option<Self>, since_ns: u64, due_ns: u64) {
        let known = wish.get_or_insert(Self { since_ns, due_ns });
        (known.since_ns, known.due_ns) = (known.since_ns.min(since_ns), known.due_ns.min(due_ns));
    }
}

/// A look that is to be made now.
pub struct Look {
    since_ns: u64,
    pub end_ns: u64,
    is_urgent: bool,
    work: Work,
}

/// Why the lookout is asked for a look.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Moment {
    Poll,
    Cut,
    /// A cut at which something that was going on is to be checked.
    Unfinished,
    Last,
}

pub struct Lookout {
    pub log: EventLog,
    selection: Selection,
    pub start_ns: u64,
    pub slow_ns: u64,
    vigils: SharedArray<Vigil>,
    tracks: Vec<Track>,
    /// The processes that `--comm` and `-G` admit, and when to find them again.
    admitted: (HashSet<Pid>, u64),
    /// The episodes that have ended since the last look, by tid.
    suspicions: Vec<(u32, Stint)>,
    idle_stacks: HashSet<StackId>,
    /// For what is likely to be a slow episode, and for learning where threads are idle.
    wishes: [Option<Wish>; 2],
    /// These go with the wishes. The third is for stacks that no episode needs yet.
    allowances: [Allowance; 3],
    /// The hooks' last credit of urgent samples.
    granted: u64,
    is_alert: bool,
    polled_ns: u64,
    review_ns: u64,
}

const URGENT: usize = 0;
const ROUTINE: usize = 1;
const STACKS: usize = 2;

impl Lookout {
    /// `live` must have been attached with a threshold, and should not have begun.
    pub fn start(live: &mut Live, selection: &Selection) -> Result<Self> {
        let (slow_ns, now_ns) = (u64::from(live.config.slow_us) * 1000, live.clock.now_ns());
        Ok(Self {
            log: EventLog::start(live)?,
            selection: selection.clone(),
            start_ns: now_ns,
            slow_ns,
            vigils: live.program.share("VIGILS")?,
            tracks: Vec::new(),
            admitted: Default::default(),
            suspicions: Vec::new(),
            idle_stacks: HashSet::default(),
            wishes: [None; 2],
            allowances: [
                Allowance::new(25, 3000 * MS as i64),
                Allowance::new(1000, 500 * MS as i64),
                Allowance::new(2000, 150 * MS as i64),
            ],
            granted: 0,
            is_alert: false,
            polled_ns: now_ns,
            review_ns: now_ns + 2 * slow_ns,
        })
    }

    /// How soon to poll again. On a machine with very many threads, reading their vigils takes no more than a 500th of a CPU.
    pub fn pause(&self) -> Duration {
        const NS_PER_VIGIL: u64 = 10;
        let least_ns = self.tracks.len() as u64 * NS_PER_VIGIL * 500;
        Duration::from_nanos(
            (self.slow_ns / 3)
                .clamp(PAUSES_NS.0, PAUSES_NS.1)
                .max(least_ns),
        )
    }

    /// Catches up with the hooks. Returns a look if one is to be made.
    pub fn poll(&mut self, live: &mut Live, moment: Moment) -> Result<Option<Look>> {
        let now_ns = live.clock.now_ns();
        let passed_ns = now_ns - std::mem::replace(&mut self.polled_ns, now_ns);
        (self.allowances.iter_mut()).for_each(|allowance| allowance.earn(passed_ns));
        if now_ns >= self.admitted.1 {
            self.admitted = (live.watch_admitted(&self.selection)?, now_ns + PATIENCE_NS);
        }
        let sleepers = self.scan(live, now_ns);
        self.sample(live, sleepers)?;
        self.take_overruns(now_ns);
        if now_ns >= self.review_ns {
            Wish::add(&mut self.wishes[ROUTINE], now_ns - self.slow_ns, now_ns);
        }

        if moment == Moment::Unfinished {
            Wish::add(&mut self.wishes[URGENT], now_ns, now_ns);
        }
        let is_ripe = |wish: &Wish| match moment {
            Moment::Poll => wish.due_ns <= now_ns || self.log.is_about_to_lose(wish.since_ns),
            _ => wish.due_ns != u64::MAX,
        };
        let is_granted = |kind: usize| {
            self.wishes[kind].as_ref().is_some_and(is_ripe) && self.allowances[kind].left_ns() > 0
        };
        let is_urgent = moment == Moment::Last || is_granted(URGENT);
        if !is_urgent && !is_granted(ROUTINE) {
            return Ok(None);
        }
        let end_ns = match moment {
            Moment::Poll => now_ns.min(live.window().end_ns),
            _ => live.window().start_ns,
        };
        let wishes = std::mem::take(&mut self.wishes).into_iter().flatten();
        let since_ns = wishes.map(|wish| wish.since_ns).fold(end_ns, u64::min);
        Ok(Some(Look {
            since_ns: since_ns.saturating_sub(self.slow_ns),
            end_ns,
            is_urgent,
            work: Work::begin(),
        }))
    }

    fn is_selected(&self, pid: u32, tid: u32, mark: u32, comm: &[u8; 16]) -> bool {
        let selection = &self.selection;
        let is_named = selection.names_process(Pid(pid), mark == mark::MEMBER)
            || selection.tids.contains(&Tid(tid));
        // A process that is too new to have been admitted may still have the right name.
        let is_admitted =
            || self.admitted.0.contains(&Pid(pid)) || selection.admits(&comm_name(comm), None);
        tid != 0 && pid != std::process::id() && is_named && is_admitted()
    }

    fn selected(&self, live: &Live, slot: usize) -> Option<Identity> {
        live.living_at(slot)
            .filter(|who| self.is_selected(who.pid, who.tid, who.mark, &who.comm))
    }

    /// The threads that have been in user space.
    fn sights(&self, now_ns: u64) -> impl Iterator<Item = (usize, Sight)> {
        let sight = move |(slot, track): (usize, &Track)| {
            let vigil = self.vigils.read(slot);
            (vigil.site != 0).then(|| (slot, track.see(vigil, now_ns)))
        };
        self.tracks.iter().enumerate().filter_map(sight)
    }

    /// Notes what is worth a look, and returns the sleepers whose stacks may be wanted.
    fn scan(&mut self, live: &Live, now_ns: u64) -> Vec<(usize, StackWish)> {
        self.tracks.resize(live.used_slots().end, Track::default());
        self.is_alert = false;
        let (slow_ns, mut sleepers) = (self.slow_ns, Vec::new());
        for slot in 0..self.tracks.len() {
            let (vigil, track) = (self.vigils.read(slot), &mut self.tracks[slot]);
            // The slot may have another thread by now.
            track
                .doubt
                .take_if(|_| vigil.site == 0 || vigil.opening == Opening::UNSEEN);
            if vigil.site == 0
                || (now_ns < vigil.began_ns + long_ns(slow_ns) && track.doubt.is_none())
            {
                continue;
            }
            let sight = track.see(vigil, now_ns);
            let is_python = || {
                live.living_at(slot)
                    .is_some_and(|who| self.log.is_python(who.pid))
            };
            match track.wish(&sight, slow_ns, is_python) {
                StackWish::Never => {}
                wish => sleepers.push((slot, wish)),
            }
            self.is_alert |= vigil.is_watched() && sight.is_held_up_for(slow_ns / 2);

            let over = match track.doubt.take_if(|doubt| doubt.0 != vigil.left_ns) {
                Some((_, stint)) => Some(Stint {
                    to_ns: now_ns,
                    ..stint
                }),
                None => Some(sight.stint)
                    .filter(|stint| sight.is_resting && stint.to_ns != track.passed_ns),
            };
            let over = over.filter(|stint| stint.ns() >= slow_ns);
            let is_due = !sight.is_resting && sight.focus.1 >= slow_ns && track.is_due(&sight);
            if over.is_none() && !is_due && !sight.is_held_up_for(slow_ns) {
                continue;
            }
            track.passed_ns = over.map_or(track.passed_ns, |stint| stint.to_ns);
            let Some(who) = self.selected(live, slot) else {
                self.tracks[slot].note_look(&sight);
                continue;
            };
            if let Some(stint) = over {
                self.suspect(who.tid, stint, now_ns);
            } else if sight.is_trusted {
                let due_ns = if is_due {
                    now_ns + PATIENCE_NS
                } else {
                    u64::MAX
                };
                Wish::add(&mut self.wishes[URGENT], sight.focus.0, due_ns);
            } else {
                Wish::add(
                    &mut self.wishes[ROUTINE],
                    now_ns - slow_ns,
                    now_ns + PATIENCE_NS,
                );
            }
        }
        sleepers
    }

    fn suspect(&mut self, tid: u32, stint: Stint, now_ns: u64) {
        let kind = if stint.opening == Opening::UNSEEN {
            ROUTINE
        } else {
            URGENT
        };
        Wish::add(&mut self.wishes[kind], stint.from_ns, now_ns + PATIENCE_NS);
        if self.suspicions.len() < MAX_SUSPICIONS >> kind {
            self.suspicions.push((tid, stint));
        }
    }

    fn take_overruns(&mut self, now_ns: u64) {
        for overrun in self.log.take_overruns() {
            if self.is_selected(overrun.pid, overrun.tid, overrun.mark, &overrun.comm) {
                self.suspect(overrun.tid, overrun.stint(), now_ns);
            }
        }
    }

    /// Takes the stacks that there is time for, and tells the hooks how many they may take.
    fn sample(&mut self, live: &mut Live, mut sleepers: Vec<(usize, StackWish)>) -> Result<()> {
        let affordable =
            |kind: usize| (self.allowances[kind].left_ns() / SAMPLE_NS).min(SAMPLES_AT_ONCE);
        let credit = Credit {
            routine: affordable(STACKS),
            urgent: affordable(URGENT),
            is_alert: self.is_alert.into(),
        };
        let has_used_urgent =
            live.grant(credit).urgent < std::mem::replace(&mut self.granted, credit.urgent);
        let is_urgent = |wish| self.is_alert || wish == StackWish::Urgent;
        sleepers.retain(|&(_, wish)| match is_urgent(wish) {
            true => credit.urgent > 0,
            false => wish == StackWish::Routine && credit.routine > 0,
        });
        // A sleep that is unlike the thread's last ones is the likelier cause.
        sleepers
            .sort_by_key(|&(slot, wish)| (wish != StackWish::Urgent, self.tracks[slot].repeats));
        let is_urgent = has_used_urgent || sleepers.iter().any(|&(_, wish)| is_urgent(wish));

        let (work, mut resting) = (Work::begin(), HashMap::default());
        let mut room = SAMPLES_AT_ONCE;
        for (slot, _) in sleepers {
            let vigil = self.vigils.read(slot);
            if room > 0 && vigil.left_ns != 0 {
                self.tracks[slot].note_sample(vigil.left_ns);
                let Some(tid) = live.sample_sleeper(slot)? else {
                    continue;
                };
                room -= 1;
                resting.extend(vigil.is_at_taught_site().then_some((tid, (slot, vigil))));
            }
        }
        let known = self.log.sample_count();
        for (tid, stack) in self.log.drain(live) {
            if let Some((slot, vigil)) = resting
                .remove(&tid)
                .filter(|_| !self.idle_stacks.contains(&stack))
            {
                self.tracks[slot].doubt = Some((vigil.left_ns, vigil.stint(vigil.left_ns)));
            }
        }
        if self.log.sample_count() != known {
            self.allowances[if is_urgent { URGENT } else { STACKS }].spend(work);
        }
        Ok(())
    }

    /// Passes on the events that a look is for, and then every suspicion.
    pub fn tell(
        &mut self,
        live: &mut Live,
        look: &Look,
        listener: &mut impl Listener,
    ) -> Result<()> {
        self.log.skip_to(look.since_ns);
        self.log.tell(live, look.end_ns, listener)?;
        // A short one for a client is no suspicion yet, but it tells that its thread is not napping.
        let tells = |stint: Stint| stint.ns() >= self.slow_ns || stint.opening == Opening::SERVED;
        let going_on = (self.sights(look.end_ns))
            .filter(|(_, sight)| !sight.is_resting && tells(sight.stint))
            .filter_map(|(slot, sight)| Some((slot, self.selected(live, slot)?.tid, sight)));
        let going_on: Vec<_> = going_on.collect();
        let (over, later) =
            (self.suspicions.drain(..)).partition(|(_, stint)| stint.to_ns <= look.end_ns);
        let mut suspicions: Vec<_> = over;
        for (tid, stint) in later {
            self.suspect(tid, stint, look.end_ns);
        }
        let ended = suspicions.len();
        for (slot, tid, sight) in going_on {
            if sight.stint.ns() >= self.slow_ns {
                self.tracks[slot].note_look(&sight);
            }
            let opening = match sight.vigil.is_endless(look.end_ns) {
                true => Opening::UNSEEN,
                false => sight.stint.opening,
            };
            suspicions.push((
                tid,
                Stint {
                    opening,
                    ..sight.stint
                },
            ));
        }
        for (index, (tid, stint)) in suspicions.into_iter().enumerate() {
            let is_over = index < ended;
            listener.add(
                look.end_ns,
                Event::Suspicion {
                    tid,
                    stint,
                    is_over,
                },
            );
        }
        EventLog::name_threads(&live.roll_call(), &self.selection, listener);
        Ok(())
    }

    /// Ends a look, and tells the hooks where it found threads to be idle.
    pub fn teach(&mut self, live: &Live, look: Look, mut lessons: Lessons) {
        let mut has_changed = false;
        for slot in 0..self.tracks.len() {
            let sites = live
                .living_at(slot)
                .and_then(|who| lessons.sites.remove(&Tid(who.tid)));
            let place = || place!(Vigil, idle_sites);
            if let Some(sites) = sites.filter(|&sites| sites != self.vigils.get(slot, place())) {
                self.vigils.set(slot, place(), sites);
                has_changed = true;
            }
        }
        self.idle_stacks = lessons.stacks;
        self.review_ns = look.end_ns
            + if has_changed {
                REVIEWS_NS.0
            } else {
                REVIEWS_NS.1
            };
        self.allowances[if look.is_urgent { URGENT } else { ROUTINE }].spend(look.work);
    }

    /// Pays for the naming of what was found.
    pub fn pay(&mut self, work: Work) {
        self.allowances[URGENT].spend(work);
    }

    /// Starts again with no stacks and no names, so that memory stays flat.
    pub fn renew(&mut self, live: &mut Live) {
        self.log.forget(live);
        self.idle_stacks.clear();
        self.tracks.iter_mut().for_each(Track::forget);
        self.review_ns = 0;
    }
}
