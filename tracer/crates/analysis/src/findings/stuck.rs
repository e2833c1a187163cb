//! A stuck thread: one wait in state D that goes on.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tracer_common::State;

use super::anomaly::anomalies_where;
use super::stretch::Stretch;
use super::{Evidence, Finding, MS, Roles};
use crate::ProcessRef;
use crate::model::{Field, Figures, Interval, Process, ProcessKey, Thread, Tid};

const LEAST_NS: u64 = 1000 * MS;

#[derive(Clone, Debug)]
pub struct Stuck {
    process: ProcessRef,
    /// Known if the dumps have threads.
    pub tid: Option<Tid>,
    /// With a thread, the whole of its wait so far. Without, the time in state D, summed over threads.
    pub ns: u64,
    pub is_io: bool,
}

impl Stuck {
    /// Of each process, the thread that has been in state D longest, if that is long.
    pub(super) fn threads(interval: &Interval) -> HashMap<ProcessKey, &Thread> {
        let mut held: Vec<_> = (interval.threads.iter())
            .filter(|thread| [State::BLOCKED, State::IOWAIT].contains(&thread.state.state))
            .filter(|thread| thread.state.ns >= LEAST_NS)
            .collect();
        held.sort_by_key(|thread| thread.state.ns);
        held.into_iter()
            .map(|thread| (thread.process, thread))
            .collect()
    }

    pub(super) fn of(thread: &Thread, process: &Process) -> Box<Self> {
        Box::new(Self {
            process: ProcessRef::of(process),
            tid: Some(thread.tid),
            ns: thread.state.ns,
            is_io: thread.state.state == State::IOWAIT,
        })
    }

    /// Without rows for threads, a wait that outlasts the interval shows as a whole multiple of its length.
    pub(super) fn guess(
        group: &ProcessRef,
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

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let loads = stretches.iter().flat_map(Stretch::selected);
    let ids: BTreeSet<_> = loads
        .filter(|(_, load)| load.stuck.is_some())
        .map(|(id, _)| id)
        .collect();
    let mut findings = Vec::new();
    for id in ids {
        let is_stuck = |stretch: &Stretch| {
            stretch
                .loads
                .get(id)
                .is_some_and(|load| load.stuck.is_some())
        };
        for anomaly in anomalies_where(stretches, is_stuck) {
            let stuck = anomaly.sum.loads[id].stuck.clone();
            let Some(stuck) = stuck.filter(|stuck| stuck.ns >= LEAST_NS) else {
                continue;
            };
            let roles = Roles {
                victims: vec![id.clone()],
                harm: stuck.ns.min(anomaly.sum.length_ns.saturating_add(LEAST_NS)) as f64,
                is_proven: true,
                ..Roles::default()
            };
            findings.push(Finding::new(
                stuck.process.clone(),
                &anomaly,
                Evidence::Stuck(*stuck),
                roles,
            ));
        }
    }
    findings
}
