//! Uninterruptible waits: a process group spends much of its time in state D, and little of that is for I/O.

use super::anomaly::anomalies_where;
use super::baseline::VictimHistory;
use super::evidence::Evidence;
use super::finding::{Attribution, Finding, Kind};
use super::harm::harm;
use super::io_stall::{is_held, is_io};
use super::stretch::{GroupId, Stretch};
use crate::model::Relation;
use crate::thresholds::findings::{LEAST_STALL_NS, UNPROVEN_DISCOUNT};

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for VictimHistory { id, .. } in VictimHistory::of_victims(stretches, |times| times.blocked_ns) {
        for anomaly in anomalies_where(stretches, |stretch| is_blocked(id, stretch)) {
            let load = &anomaly.sum.loads[id];
            let times = load.times;
            let harm =
                harm(times.held_ns(), times.run_ns, anomaly.sum.length_ns) / UNPROVEN_DISCOUNT;
            let who = Attribution {
                victims: vec![id.clone()],

                ..Attribution::default()
            };
            if times.held_ns() >= LEAST_STALL_NS {
                let evidence = Evidence::Uninterruptible(times);
                findings.push(
                    Finding::new(
                        Kind::Uninterruptible,
                        load.group.clone(),
                        times.held_ns(),
                        harm,
                        evidence,
                    )
                    .during(&anomaly, who),
                );
            }
        }
    }
    findings
}

/// A process is in state D from a vfork until its child calls exec. That is the cost of starting it.
fn is_blocked(id: &GroupId, stretch: &Stretch) -> bool {
    let times = stretch.times(id);
    let mut families = stretch
        .loads
        .values()
        .filter_map(|load| load.group.family.as_ref());
    is_held(&times, stretch)
        && !is_io(&times)
        && !families
            .any(|family| family.relation == Relation::ShortLived && family.pid == id.key.head)
}
