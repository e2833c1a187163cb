//! A long wait in state D, as one interval's rows show it.

use foldhash::HashMap;
use tracer_common::State;

use crate::model::{Field, Figures, Interval, Process, ProcessGroup, ProcessKey, Thread, Tid};
use crate::thresholds::waits::STUCK_NS;

#[derive(Clone, Debug)]
pub struct LongWait {
    pub(super) process: ProcessGroup,
    /// Known if the dumps have threads.
    pub tid: Option<Tid>,
    /// With a thread, the whole of its wait so far. Without, the time in state D, summed over threads.
    pub ns: u64,
    pub is_io: bool,
}

impl LongWait {
    /// Of each process, the thread that has been in state D longest, if that is long.
    pub(super) fn threads(interval: &Interval) -> HashMap<ProcessKey, &Thread> {
        let mut held: Vec<_> = (interval.threads.iter())
            .filter(|thread| [State::BLOCKED, State::IOWAIT].contains(&thread.state.state))
            .filter(|thread| thread.state.ns >= STUCK_NS)
            .collect();
        held.sort_by_key(|thread| thread.state.ns);
        held.into_iter()
            .map(|thread| (thread.process, thread))
            .collect()
    }

    pub(super) fn of(thread: &Thread, process: &Process) -> Box<Self> {
        Box::new(Self {
            process: ProcessGroup::of(process),
            tid: Some(thread.tid),
            ns: thread.state.ns,
            is_io: thread.state.state == State::IOWAIT,
        })
    }

    /// Without rows for threads, a wait that outlasts the interval shows as a whole multiple of its length.
    pub(super) fn guess(
        group: &ProcessGroup,
        figures: &Figures,
        length_ns: u64,
    ) -> Option<Box<Self>> {
        let [iowait_ns, blocked_ns] =
            [Field::Iowait, Field::Blocked].map(|state| figures.or_zero(state));
        let ns = iowait_ns.saturating_add(blocked_ns);
        let never_woke = figures.get(Field::VoluntarySwitches) == Some(0);
        (ns >= length_ns.max(1) && (never_woke || ns.is_multiple_of(length_ns))).then(|| {
            Box::new(Self {
                process: group.clone(),
                tid: None,
                ns,
                is_io: iowait_ns > blocked_ns,
            })
        })
    }

    pub(super) fn sum(a: Option<Box<Self>>, b: Option<Box<Self>>) -> Option<Box<Self>> {
        a.into_iter().chain(b).reduce(|mut a, b| {
            if a.tid.or(b.tid).is_some() {
                return if a.ns > b.ns { a } else { b };
            }
            a.process.include(&b.process);
            a.ns = a.ns.saturating_add(b.ns);
            a
        })
    }
}
