//! `run --slow`: finds the episodes in the spans that the hooks nominate, and says which are more than a thread's ordinary job.

use foldhash::HashMap;
use tracer_common::watchdog::{BusyPeriod, Opening};

use super::background::{Role, Roles, is_notable};
use super::classify::{Classifier, Fresh, WaitStack};
use super::segment::{Cutter, Episode, Piece, Trigger};
use super::timeline::{Part, Thread, ThreadId, Timelines};
use crate::thresholds::waits::{MANY_WAKEUPS, STUCK_NS, USUAL_ONE_IN};

/// An episode over the threshold.
#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub episode: Episode,
    pub is_ongoing: bool,
    /// Whether it has ended, after it was stored as going on.
    pub is_sequel: bool,
    /// Whether nothing shows that it is more than the thread's ordinary job.
    pub is_background: bool,
}

#[derive(Default)]
pub struct Overruns {
    threshold_ns: u64,
    pub sees_answers: bool,
    roles: Roles,
    records: HashMap<ThreadId, Record>,
    /// How many there have been, by the stack at which their threads wait for work.
    counts: HashMap<Option<WaitStack>, u64>,
}

#[derive(Default)]
struct Record {
    /// No later episode begins before this.
    told_ns: u64,
    /// The same for single waits, which a long episode may have many of.
    waits_told_ns: u64,
    /// The start of the unfinished episode that was stored last, and its length then.
    stored: (u64, u64),
}

type Engine<'a> = (&'a Timelines, &'a Classifier);

impl Overruns {
    pub fn new(threshold_ns: u64, sees_answers: bool) -> Self {
        Self {
            threshold_ns,
            sees_answers,
            ..Self::default()
        }
    }

    /// Learns from a snapshot's spans which threads are helpers.
    pub fn learn(&mut self, (timelines, classifier): Engine, fresh: &Fresh, end_ns: u64) {
        for (id, range) in fresh {
            if let Some(thread) = timelines.get(*id)
                && let Some(first) = thread.spans.0.get(range.start)
            {
                let role = Role::of((*id, thread), classifier);
                let window = (first.start_ns.max(timelines.start_ns), end_ns);
                Cutter::default().cut((timelines, classifier), (*id, thread), window, |piece| {
                    self.roles.add(role, thread, &piece)
                });
            }
        }
        self.roles.credit_handovers(timelines, classifier);
    }

    /// Each span says whether it is over. They come in the order of their ends.
    pub fn confirm(
        &mut self,
        engine @ (timelines, classifier): Engine,
        nominated: Vec<(ThreadId, BusyPeriod, bool)>,
    ) -> Vec<Overrun> {
        timelines.drop_forgotten(&mut self.records);
        let mut found = Vec::new();
        for (id, mut period, is_over) in nominated {
            let Some(thread) = timelines.get(id).filter(|thread| thread.who.is_selected) else {
                continue;
            };
            let record = self.records.entry(id).or_default();
            period.from_ns = (period.from_ns.max(timelines.start_ns)).max(match period.opening {
                Opening::UNSEEN => record.waits_told_ns.max(record.told_ns),
                _ => record.told_ns,
            });
            for episode in long_episodes(engine, (id, thread), period, self.threshold_ns) {
                let is_ongoing = !is_over && episode.to_ns == period.to_ns;
                if !is_ongoing {
                    record.waits_told_ns = episode.to_ns;
                    if episode.trigger != Trigger::Unseen {
                        record.told_ns = episode.to_ns;
                    }
                    *self.counts.entry(classifier.routine(id).home).or_default() += 1;
                }
                found.push((thread, episode, is_ongoing));
            }
        }
        let overrun = |(thread, episode, is_ongoing): (_, Episode, bool)| Overrun {
            episode,
            is_ongoing,
            is_sequel: !is_ongoing && self.records[&episode.thread].stored.0 == episode.from_ns,
            is_background: !self.is_trouble(classifier, thread, &episode),
        };
        found.into_iter().map(overrun).collect()
    }

    /// Every program on the machine is watched, and many have long jobs. So unless a client or a lock
    /// is in it, an episode must show in two ways that it is no such job.
    fn is_trouble(&self, classifier: &Classifier, thread: &Thread, episode: &Episode) -> bool {
        let (routine, times) = (classifier.routine(episode.thread), &episode.times);
        let count = self.counts.get(&routine.home).copied().unwrap_or(1);
        let is_rare = routine.rounds >= USUAL_ONE_IN * count;
        let role = Role::of((episode.thread, thread), classifier);
        let is_helper = || (self.roles).is_helper(role, |other| other.family == role.family);
        match episode.trigger {
            Trigger::Client => !episode.is_computing() || self.sees_answers,
            // One that sends, sleeps and sends again keeps no client waiting.
            Trigger::Answer if !episode.is_mostly(times.timer_ns + times.child_ns) => true,
            _ if episode.is_mostly(times.lock_ns) => true,
            _ if !is_notable(episode) && is_helper() => false,
            _ if episode.is_computing() && (!is_rare || times.wakeups >= MANY_WAKEUPS) => false,
            // Such as a main thread that joins its workers.
            _ if episode.is_mostly(times.futex_ns) && !routine.is_in_pool => false,
            trigger => {
                let was_asked = trigger == Trigger::Handover;
                let signs = [was_asked, routine.is_in_pool, is_rare, episode.is_held_up()];
                signs.into_iter().filter(|&sign| sign).count() >= 2
            }
        }
    }

    /// Whether an episode that is still going on at `end_ns` is to be stored then. It is each time that its age has doubled.
    pub fn is_due(&self, episode: &Episode, end_ns: u64) -> bool {
        let stored = self.records.get(&episode.thread).map(|it| it.stored);
        let stored = stored.filter(|&(from_ns, _)| from_ns == episode.from_ns);
        end_ns.saturating_sub(episode.from_ns) >= STUCK_NS.max(stored.map_or(0, |(_, ns)| 2 * ns))
    }

    pub fn note_stored(&mut self, episode: &Episode) {
        self.records.entry(episode.thread).or_default().stored = (episode.from_ns, episode.ns());
    }
}

/// Those in a nominated span that are `least_ns` or longer.
fn long_episodes(
    engine @ (timelines, classifier): Engine,
    own @ (id, thread): (ThreadId, &Thread),
    period: BusyPeriod,
    least_ns: u64,
) -> Vec<Episode> {
    let before = thread.sleep_before(period.from_ns + 1).map(|it| it.0);
    let idle = before.filter(|sleep| classifier.classify(timelines, own, sleep).is_idle());
    let trigger = match period.opening {
        Opening::SERVED => Trigger::Client,
        Opening::ANSWERED => Trigger::Answer,
        Opening::IDLE => idle.map_or(Trigger::Timer, Trigger::after),
        _ => Trigger::Unseen,
    };
    let cut = |trigger, window: Part| {
        let (mut cutter, mut long) = (Cutter::within(id, window.0, trigger), Vec::new());
        let mut keep = |piece: Piece| match piece {
            Piece::Episode(episode) if episode.ns() >= least_ns => long.push(episode),
            _ => {}
        };
        cutter.cut(engine, own, window, &mut keep);
        cutter.finish(keep);
        long
    };
    let from_ns = match trigger {
        Trigger::Unseen => period.from_ns.max(thread.spans.start_ns()),
        _ => period.from_ns,
    };
    let mut episodes = Vec::new();
    for episode in cut(trigger, (from_ns, period.to_ns)) {
        if episode.trigger != Trigger::Unseen {
            episodes.push(episode);
            continue;
        }
        // A thread that is never idle has no episodes. Each long wait that it didn't ask for stands for one.
        let window = (episode.from_ns, episode.to_ns);
        for (_, span) in thread.spans.within(window) {
            if span.1 - span.0 >= least_ns {
                let wait = cut(Trigger::Unseen, span).into_iter();
                episodes.extend(wait.filter(|it| it.times.run_ns + it.times.timer_ns == 0));
            }
        }
    }
    // A script spends its life waiting for its children.
    episodes.retain(|it| it.trigger == Trigger::Client || !it.is_mostly(it.times.child_ns));
    episodes
}
