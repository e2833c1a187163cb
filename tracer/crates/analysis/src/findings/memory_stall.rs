//! A memory stall: a process group spends much of its time reclaiming, or reading back what was evicted.

use super::anomaly::{Anomaly, anomalies};
use super::baseline::VictimHistory;
use super::evidence::{Evidence, MemoryStall};
use super::finding::{Attribution, Finding, Kind};
use super::harm::harm;
use super::stretch::{GroupId, Stretch};
use crate::thresholds::findings::{
    CLEAR_SHARE, ENOUGH_STALL_NS, HEAVY_SHARE, LEAST_STALL_NS, NEARLY_ALL, part,
};

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for VictimHistory { id, .. } in VictimHistory::of_victims(stretches, |times| times.memory_ns) {
        // An anomaly ends when the cause changes.
        let anomalies = anomalies(stretches, |position| {
            let stretch = &stretches[position];
            let load = stretch.loads.get(id)?;
            let least_ns = part(stretch.length_ns, CLEAR_SHARE).clamp(1, ENOUGH_STALL_NS);
            let limit = load.shortage.as_ref().map(|it| it.limit.clone());
            (load.times.memory_ns >= least_ns.max(part(load.times.active_ns(), HEAVY_SHARE)))
                .then(|| Vec::from_iter(limit))
        });
        findings.extend(anomalies.iter().filter_map(|anomaly| finding(id, anomaly)));
    }
    findings
}

fn finding(id: &GroupId, anomaly: &Anomaly) -> Option<Finding> {
    let load = &anomaly.sum.loads[id];
    let (times, shortage) = (load.times, load.shortage.clone());
    let harm = harm(times.memory_ns, times.run_ns, anomaly.sum.length_ns);
    let who = Attribution {
        victims: vec![id.clone()],

        is_proven: true,
        ..Attribution::default()
    };
    let evidence = Evidence::MemoryStall(MemoryStall { times, shortage });
    // What would be told as a stall on I/O must not be so for want of a few milliseconds here.
    let is_most_of_a_stall =
        times.held_ns() >= LEAST_STALL_NS && times.memory_ns >= part(times.held_ns(), NEARLY_ALL);
    (times.memory_ns >= LEAST_STALL_NS || is_most_of_a_stall).then(|| {
        Finding::new(
            Kind::MemoryStall,
            load.group.clone(),
            times.memory_ns,
            harm,
            evidence,
        )
        .during(anomaly, who)
    })
}
