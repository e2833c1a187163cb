//! A memory stall: a process group spends much of its time reclaiming, or reading back what was evicted.

use super::anomaly::{Anomaly, anomalies};
use super::course::Course;
use super::io_stall::LEAST_LOSS_NS;
use super::stretch::{Id, Stretch, Times};
use super::{Evidence, Finding, MS, Roles, harm};
use crate::model::Shortage;

#[derive(Clone, Debug)]
pub struct MemoryStall {
    pub times: Times,
    /// Missing if neither a limit nor the host was seen to be short.
    pub shortage: Option<Box<Shortage>>,
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Course { id, .. } in Course::of_victims(stretches, |times| times.memory_ns) {
        // An anomaly ends when the cause changes.
        let anomalies = anomalies(stretches, |place| {
            let stretch = &stretches[place];
            let load = stretch.loads.get(id)?;
            let least_ns = (stretch.length_ns / 10).clamp(1, 2000 * MS);
            let limit = load.shortage.as_ref().map(|it| it.limit.clone());
            (load.times.memory_ns >= least_ns.max(load.times.active_ns() / 5))
                .then(|| Vec::from_iter(limit))
        });
        findings.extend(anomalies.iter().filter_map(|anomaly| finding(id, anomaly)));
    }
    findings
}

fn finding(id: &Id, anomaly: &Anomaly) -> Option<Finding> {
    let load = &anomaly.sum.loads[id];
    let (times, shortage) = (load.times, load.shortage.clone());
    let roles = Roles {
        victims: vec![id.clone()],
        harm: harm(times.memory_ns, times.run_ns, anomaly.sum.length_ns),
        is_proven: true,
        ..Roles::default()
    };
    let evidence = Evidence::MemoryStall(MemoryStall { times, shortage });
    // What would be told as a stall on I/O must not be so for want of a few milliseconds here.
    let is_most_of_a_stall =
        times.held_ns() >= LEAST_LOSS_NS && times.memory_ns >= times.held_ns() / 4 * 3;
    (times.memory_ns >= LEAST_LOSS_NS || is_most_of_a_stall)
        .then(|| Finding::new(load.group.clone(), anomaly, evidence, roles))
}
