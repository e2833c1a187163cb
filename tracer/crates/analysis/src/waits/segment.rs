//! Cuts one thread's timeline into episodes of work, at its idle waits.

use tracer_common::State;
use tracer_common::call::SleepKind;

use super::classify::Classifier;
use super::timeline::{Activity, Ending, ExchangeId, Part, Sleep, Thread, ThreadId, Timelines};
use crate::model::Verdict;
use crate::model::event::Object;
use crate::thresholds::waits::{CHORE_NS, LONGEST_GAP_NS, MOMENT_NS, USUAL_ONE_IN};

/// A request, or else a thread's work from one idle wait to the next.
#[derive(Clone, Copy, Debug)]
pub struct Episode {
    /// Of a request, the one that read it.
    pub thread: ThreadId,
    pub request: Option<ExchangeId>,
    pub from_ns: u64,
    pub to_ns: u64,
    pub trigger: Trigger,
    /// Whether its end was not seen.
    pub is_open: bool,
    pub times: Times,
}

/// What began an episode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// It began before the watch, or in a gap in the events.
    Unseen,
    Birth,
    Timer,
    /// Another thread gave it work.
    Handover,
    Client,
}

/// What an episode's time went on. A wait for a disk may be the job itself or another's doing, and is in none of these.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub run_ns: u64,
    pub runqueue_ns: u64,
    pub timer_ns: u64,
    pub child_ns: u64,
    pub lock_ns: u64,
    /// On futexes that are no locks, as for a future or another thread's end.
    pub futex_ns: u64,
    /// On anything else that others cause: replies, pipes, quotas and memory.
    pub other_ns: u64,
}

pub enum Piece<'a> {
    Episode(Episode),
    Idle {
        sleep: &'a Sleep,
        verdict: Verdict,
        ns: u64,
        /// Whether it is not the sleep itself, but a moment beside it that was no work.
        is_chore: bool,
    },
    Unknown(u64),
}

impl Episode {
    pub fn ns(&self) -> u64 {
        self.to_ns - self.from_ns
    }

    /// With the part of a request that came before the watch.
    pub fn age_ns(&self) -> u64 {
        self.to_ns
            - self
                .request
                .map_or(self.from_ns, |id| id.began_ns.min(self.from_ns))
    }

    /// Whether it was longer than what was seen of it.
    pub fn is_cut(&self) -> bool {
        self.is_open || self.trigger == Trigger::Unseen
    }

    pub fn is_mostly(&self, ns: u64) -> bool {
        ns > self.ns() / 2
    }

    /// A thread that computes for long is preempted now and then.
    pub fn is_computing(&self) -> bool {
        let times = &self.times;
        times.run_ns > self.ns() / USUAL_ONE_IN && self.is_mostly(times.run_ns + times.runqueue_ns)
    }

    /// Whether it mostly waited for others, and not for what it had asked for itself.
    pub fn is_held_up(&self) -> bool {
        let times = &self.times;
        let held_ns = times.runqueue_ns + times.lock_ns + times.futex_ns + times.other_ns;
        !self.is_computing() && self.is_mostly(held_ns)
    }
}

impl Trigger {
    pub fn after(idle: &Sleep) -> Self {
        match idle.ending {
            _ if idle.object.is_served() || idle.signs.is_unasked => Self::Client,
            Ending::Timer | Ending::Missed | Ending::Open => Self::Timer,
            Ending::Kill => Self::Unseen,
            _ => Self::Handover,
        }
    }
}

impl Times {
    #[inline]
    fn add(&mut self, activity: &Activity, verdict: Option<Verdict>, ns: u64) {
        *match activity {
            Activity::Run { .. } => &mut self.run_ns,
            Activity::Queued { .. } => &mut self.runqueue_ns,
            Activity::Throttled => &mut self.other_ns,
            Activity::Unknown | Activity::Dead => return,
            Activity::Asleep(sleep) => match sleep.call.kind() {
                _ if verdict == Some(Verdict::AwaitsLock) => &mut self.lock_ns,
                _ if sleep.object == Object::KERNEL_LOCK => &mut self.lock_ns,
                _ if sleep.object == Object::MEMORY => &mut self.other_ns,
                kind if kind == SleepKind::Sync || sleep.state == State::IOWAIT => return,
                SleepKind::Child => &mut self.child_ns,
                _ if sleep.is_timed() => &mut self.timer_ns,
                SleepKind::Futex => &mut self.futex_ns,
                _ => &mut self.other_ns,
            },
        } += ns;
    }
}

/// How far one thread's timeline has been cut.
#[derive(Default)]
pub struct Cutter {
    pub open: Option<Episode>,
    /// The idle wait before the open episode, or before the next.
    idle: Option<(Sleep, Verdict)>,
    /// Whether the hooks saw no idle wait in the open episode, so that a gap in the events doesn't end it.
    spans_gaps: bool,
}

impl Cutter {
    /// For an episode that the hooks saw begin, whose first events may be lost.
    pub fn within(thread: ThreadId, from_ns: u64, trigger: Trigger) -> Self {
        Self {
            open: Some(Episode {
                thread,
                request: None,
                from_ns,
                to_ns: from_ns,
                trigger,
                is_open: false,
                times: Times::default(),
            }),
            idle: None,
            spans_gaps: trigger != Trigger::Unseen,
        }
    }

    /// Takes the thread's next stretch of time.
    pub fn cut(
        &mut self,
        (timelines, classifier): (&Timelines, &Classifier),
        (id, thread): (ThreadId, &Thread),
        window: Part,
        mut emit: impl FnMut(Piece),
    ) {
        let by_peer = |idle: &Sleep| classifier.is_woken_by_peer(thread, idle);
        for (activity, part) in thread.spans.within(window) {
            let (ns, mut verdict) = (part.1 - part.0, None);
            match activity {
                Activity::Asleep(sleep) => {
                    let verdict =
                        *verdict.insert(classifier.classify(timelines, (id, thread), sleep));
                    if verdict.is_idle() {
                        self.close(Some((sleep, verdict)), by_peer, &mut emit);
                        self.idle = Some((*sleep, verdict));
                        emit(Piece::Idle {
                            sleep,
                            verdict,
                            ns,
                            is_chore: false,
                        });
                        continue;
                    }
                }
                Activity::Dead => return self.close(None, by_peer, &mut emit),
                Activity::Unknown if self.spans_gaps => {}
                Activity::Unknown if ns > LONGEST_GAP_NS || self.open.is_none() => {
                    self.finish(&mut emit);
                    emit(Piece::Unknown(ns));
                    continue;
                }
                _ => {}
            }
            let episode = self.open.get_or_insert_with(|| Episode {
                thread: id,
                request: None,
                from_ns: part.0,
                to_ns: part.0,
                trigger: match (&self.idle, thread.birth) {
                    (Some((idle, _)), _) => Trigger::after(idle),
                    (None, Some((_, born_ns))) if born_ns == part.0 => Trigger::Birth,
                    (None, _) => Trigger::Unseen,
                },
                is_open: false,
                times: Times::default(),
            });
            episode.to_ns = part.1;
            episode.times.add(activity, verdict, ns);
        }
    }

    /// Gives the episode whose end has not been seen, if there is one.
    pub fn finish(&mut self, mut emit: impl FnMut(Piece)) {
        self.open.iter_mut().for_each(|open| open.is_open = true);
        self.close(None, |_| false, &mut emit);
        self.idle = None;
    }

    /// `after` is the idle wait that ends the episode, if one does.
    #[inline]
    fn close(
        &mut self,
        after: Option<(&Sleep, Verdict)>,
        is_woken_by_peer: impl Fn(&Sleep) -> bool,
        emit: &mut impl FnMut(Piece),
    ) {
        self.spans_gaps = false;
        let Some(episode) = self.open.take().filter(|it| it.ns() > 0) else {
            return;
        };
        let before = self.idle.as_ref().map(|(sleep, verdict)| (sleep, *verdict));
        let sleeps = [before, after].map(|idle| Some(idle?.0));
        emit(match after.or(before) {
            Some((sleep, verdict)) if is_chore(&episode, sleeps, is_woken_by_peer) => Piece::Idle {
                sleep,
                verdict,
                ns: episode.ns(),
                is_chore: true,
            },
            _ => Piece::Episode(episode),
        });
    }
}

/// Whether a thread only started up, or was woken with others or by one of its pool and found nothing to do.
#[inline]
fn is_chore(
    episode: &Episode,
    sleeps: [Option<&Sleep>; 2],
    is_woken_by_peer: impl Fn(&Sleep) -> bool,
) -> bool {
    let times = &episode.times;
    let has_waited = times.timer_ns + times.child_ns + times.other_ns > 0;
    match sleeps {
        _ if episode.ns() > CHORE_NS => false,
        [None, _] => episode.trigger == Trigger::Birth,
        [Some(before), Some(_)] if times.run_ns <= MOMENT_NS && !has_waited => {
            before.signs.is_in_herd || is_woken_by_peer(before)
        }
        _ => false,
    }
}
