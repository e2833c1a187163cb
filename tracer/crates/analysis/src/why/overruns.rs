//! `run --slow`: cuts what the hooks suspect at its idle waits, and says which of the long parts are someone's trouble.

use foldhash::HashMap;
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};
use tracer_common::watchdog::{BusyPeriod, Opening};

use super::habit::Place;
use super::idle::Judge;
use super::timeline::{Activity, Ending, Sleep, Thread, ThreadId, Timelines};
use crate::model::event::Object;

/// An episode that has not ended is stored at this age, and again each time that its age has doubled.
const UNFINISHED_NS: u64 = 1_000_000_000;
/// A thread's slow episodes are rare if it has this many episodes for each.
const RARITY: u64 = 4;
/// A thread that wakes others this often as it runs is getting through many jobs.
const MANY_WAKEUPS: u64 = 8;

/// An episode over the threshold.
#[derive(Clone, Copy, Debug)]
pub struct Overrun {
    pub thread: ThreadId,
    pub from_ns: u64,
    pub to_ns: u64,
    /// Whether it is only one wait of a thread that is never idle.
    pub is_cut: bool,
    pub is_ongoing: bool,
    /// Whether it has ended, after it was stored as going on.
    pub is_sequel: bool,
    /// Whether nothing shows that it is more than the thread's ordinary job.
    pub is_background: bool,
}

impl Overrun {
    pub fn ns(&self) -> u64 {
        self.to_ns - self.from_ns
    }
}

pub struct Overruns {
    threshold_ns: u64,
    pub sees_answers: bool,
    records: HashMap<ThreadId, Record>,
    /// How many there have been, by the place at which their threads wait for work.
    counts: HashMap<Option<Place>, u64>,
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

/// What began an episode.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Opener {
    Unseen,
    Timer,
    /// Another thread.
    Feeder,
    Client,
    /// Its own answer to one.
    Answer,
}

impl Opener {
    fn after(rest: &Sleep) -> Self {
        match rest.ending {
            _ if rest.object.is_served() || rest.signs.is_unasked || rest.signs.is_relay => {
                Self::Client
            }
            Ending::Timer | Ending::Missed | Ending::Open => Self::Timer,
            Ending::Kill => Self::Unseen,
            _ => Self::Feeder,
        }
    }
}

/// The time between two idle waits, by what it went on.
#[derive(Clone, Copy, Default)]
struct Part {
    from_ns: u64,
    to_ns: u64,
    working_ns: u64,
    /// On what the thread itself asked for: timers and children.
    napping_ns: u64,
    /// The part of that which went on children.
    child_ns: u64,
    /// In `pause`, as a thread is once it has nothing more to do.
    paused_ns: u64,
    lock_ns: u64,
    /// The part of `held_ns` that went on futexes which are no locks, as for a queue or a thread's end.
    awaiting_ns: u64,
    /// On anything else that others cause. A wait for a disk may be either, and is in none of these.
    held_ns: u64,
    wakeups: u64,
}

impl Part {
    fn at(from_ns: u64) -> Self {
        Self {
            from_ns,
            to_ns: from_ns,
            ..Self::default()
        }
    }

    fn add(
        &mut self,
        judge: &Judge,
        (id, thread): (ThreadId, &Thread),
        activity: &Activity,
        (from_ns, to_ns): (u64, u64),
    ) {
        self.to_ns = to_ns;
        if matches!(activity, Activity::Asleep(sleep) if sleep.call.is(SleepKind::Child)) {
            self.child_ns += to_ns - from_ns;
        }
        if matches!(activity, Activity::Asleep(sleep) if sleep.call.is(SleepKind::Futex) && !sleep.is_timed() && !judge.is_on_lock(thread, sleep))
        {
            self.awaiting_ns += to_ns - from_ns;
        }
        self.wakeups += u64::from(matches!(activity, Activity::Run { has_woken: true }));
        *match activity {
            Activity::Run { .. } => &mut self.working_ns,
            Activity::Asleep(sleep)
                if judge.is_on_lock(thread, sleep) || sleep.object == Object::KERNEL_LOCK =>
            {
                &mut self.lock_ns
            }
            Activity::Asleep(sleep) if sleep.call == Call::PAUSE && !judge.is_in_pool(id) => {
                &mut self.paused_ns
            }
            Activity::Asleep(sleep) if sleep.object == Object::MEMORY => &mut self.held_ns,
            Activity::Asleep(sleep)
                if sleep.state == State::IOWAIT || sleep.call.is(SleepKind::Sync) =>
            {
                return;
            }
            Activity::Asleep(sleep) if sleep.is_timed() || sleep.call.is(SleepKind::Child) => {
                &mut self.napping_ns
            }
            Activity::Asleep(_) | Activity::Throttled => &mut self.held_ns,
            // A thread that computes for long is preempted now and then.
            Activity::Queued { .. } if self.working_ns > (self.to_ns - self.from_ns) / 4 => {
                &mut self.working_ns
            }
            Activity::Queued { .. } => &mut self.held_ns,
            Activity::Unknown | Activity::Dead => return,
        } += to_ns - from_ns;
    }

    fn is_mostly(&self, ns: u64) -> bool {
        ns > (self.to_ns - self.from_ns) / 2
    }
}

impl Overruns {
    pub fn new(threshold_ns: u64, sees_answers: bool) -> Self {
        Self {
            threshold_ns,
            sees_answers,
            records: HashMap::default(),
            counts: HashMap::default(),
        }
    }

    /// Each suspicion says whether it is over. They come in the order of their ends.
    pub fn confirm(
        &mut self,
        timelines: &Timelines,
        judge: &Judge,
        suspicions: Vec<(ThreadId, BusyPeriod, bool)>,
    ) -> Vec<Overrun> {
        timelines.drop_forgotten(&mut self.records);
        let mut found = Vec::new();
        for (id, period, is_over) in suspicions {
            if !timelines
                .get(id)
                .is_some_and(|thread| thread.who.is_selected)
            {
                continue;
            }
            let record = self.records.entry(id).or_default();
            let waits_told_ns = record.waits_told_ns * u64::from(period.opening == Opening::UNSEEN);
            let told_ns = record.told_ns.max(waits_told_ns).max(timelines.start_ns);
            for (part, opener) in parts(timelines, judge, id, period, told_ns, self.threshold_ns) {
                let is_ongoing = !is_over && part.to_ns == period.to_ns;
                if !is_ongoing {
                    record.waits_told_ns = part.to_ns;
                    if opener != Opener::Unseen {
                        record.told_ns = part.to_ns;
                    }
                    *self.counts.entry(judge.home(id)).or_default() += 1;
                }
                found.push((id, part, opener, is_ongoing));
            }
        }
        let overrun = |(thread, part, opener, is_ongoing): (_, Part, _, bool)| Overrun {
            thread,
            from_ns: part.from_ns,
            to_ns: part.to_ns,
            is_cut: opener == Opener::Unseen,
            is_ongoing,
            is_sequel: !is_ongoing && self.records[&thread].stored.0 == part.from_ns,
            is_background: !self.is_trouble(judge, thread, &part, opener),
        };
        found.into_iter().map(overrun).collect()
    }

    /// A client waits for its answer. Of any other thread, it takes two signs to tell that this is not just its job.
    fn is_trouble(&self, judge: &Judge, id: ThreadId, part: &Part, opener: Opener) -> bool {
        let count = self.counts.get(&judge.home(id)).copied().unwrap_or(1);
        let (is_rare, is_in_pool) = (judge.rounds(id) >= RARITY * count, judge.is_in_pool(id));
        let is_working = part.is_mostly(part.working_ns);
        match opener {
            Opener::Client => !is_working || self.sees_answers,
            // One that sends, sleeps and sends again keeps no client waiting.
            Opener::Answer if !part.is_mostly(part.napping_ns) => true,
            _ if is_working && (!is_rare || part.wakeups >= MANY_WAKEUPS) => false,
            // Such as a main thread that joins its workers, or a helper with two places to idle at.
            _ if part.is_mostly(part.awaiting_ns) && !is_in_pool => false,
            _ if part.is_mostly(part.napping_ns) && !is_in_pool && judge.mostly_naps(id) => false,
            _ => {
                let is_held = part.is_mostly(part.held_ns + part.lock_ns);
                let is_on_lock = part.is_mostly(part.lock_ns);
                let signs = [
                    opener == Opener::Feeder,
                    is_in_pool,
                    is_rare,
                    is_held,
                    is_on_lock,
                ];
                signs.into_iter().filter(|&sign| sign).count() >= 2
            }
        }
    }

    /// Whether an episode that is still going on at `end_ns` is to be stored then.
    pub fn is_due(&self, overrun: &Overrun, end_ns: u64) -> bool {
        let (from_ns, ns) = self
            .records
            .get(&overrun.thread)
            .map_or((0, 0), |record| record.stored);
        let least_ns = if from_ns == overrun.from_ns {
            2 * ns
        } else {
            0
        };
        end_ns.saturating_sub(overrun.from_ns) >= least_ns.max(UNFINISHED_NS)
    }

    pub fn note_stored(&mut self, overrun: &Overrun) {
        self.records.entry(overrun.thread).or_default().stored = (overrun.from_ns, overrun.ns());
    }
}

/// The parts of a busy period after `told_ns` that are `least_ns` or longer.
///
/// Unknown time may hide an idle wait, so it is in a part only while the hooks' word for that part's start stands.
/// Where no start is known, each wait is a part by itself.
fn parts(
    timelines: &Timelines,
    judge: &Judge,
    id: ThreadId,
    period: BusyPeriod,
    told_ns: u64,
    least_ns: u64,
) -> Vec<(Part, Opener)> {
    let (from_ns, mut parts) = (period.from_ns.max(told_ns), Vec::new());
    let Some(thread) = timelines.get(id).filter(|_| from_ns < period.to_ns) else {
        return parts;
    };
    let before = thread.sleep_before(from_ns + 1).map(|(sleep, _)| sleep);
    let mut opener = match (
        period.opening,
        before.filter(|sleep| judge.is_rest(timelines, id, sleep)),
    ) {
        (Opening::SERVED, _) => Opener::Client,
        (Opening::ANSWERED, _) => Opener::Answer,
        (Opening::IDLE, rest) => rest.map_or(Opener::Timer, Opener::after),
        _ => Opener::Unseen,
    };
    let (mut part, mut is_vouched) = (Part::at(from_ns), opener != Opener::Unseen);
    if !is_vouched {
        part = Part::at(from_ns.max(thread.spans.start_ns()));
    }
    let mut close = |part: Part, opener| {
        let is_own = part.is_mostly(part.working_ns) || part.is_mostly(part.napping_ns);
        let is_script = opener != Opener::Client && part.is_mostly(part.child_ns + part.paused_ns);
        if part.to_ns - part.from_ns >= least_ns
            && !is_script
            && (opener != Opener::Unseen || !is_own)
        {
            parts.push((part, opener));
        }
    };
    thread
        .spans
        .over((from_ns, period.to_ns), &mut 0, |activity, span, _| {
            let next = match activity {
                Activity::Asleep(sleep) if judge.is_rest(timelines, id, sleep) => {
                    Opener::after(sleep)
                }
                Activity::Unknown if is_vouched => {
                    return part.add(judge, (id, thread), activity, span);
                }
                Activity::Unknown | Activity::Dead => Opener::Unseen,
                _ => {
                    part.add(judge, (id, thread), activity, span);
                    if opener != Opener::Unseen {
                        return;
                    }
                    opener
                }
            };
            close(std::mem::replace(&mut part, Part::at(span.1)), opener);
            (opener, is_vouched) = (next, false);
        });
    if is_vouched {
        part.to_ns = period.to_ns;
    }
    close(part, opener);
    parts
}
