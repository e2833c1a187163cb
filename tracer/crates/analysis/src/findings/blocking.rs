//! Blocking: a process group spends much of its time in state D, and little of that is for I/O.

use super::anomaly::anomalies_where;
use super::course::Course;
use super::io_stall::{LEAST_LOSS_NS, is_held, is_io};
use super::stretch::{Id, Stretch, Times};
use super::{Evidence, Finding, Roles, harm};
use crate::model::Tie;

#[derive(Clone, Debug)]
pub struct Blocking {
    pub times: Times,
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for Course { id, .. } in Course::of_victims(stretches, |times| times.blocked_ns) {
        for anomaly in anomalies_where(stretches, |stretch| is_blocked(id, stretch)) {
            let load = &anomaly.sum.loads[id];
            let times = load.times;
            let roles = Roles {
                victims: vec![id.clone()],
                harm: harm(times.held_ns(), times.run_ns, anomaly.sum.length_ns) / 2.0,
                ..Roles::default()
            };
            if times.held_ns() >= LEAST_LOSS_NS {
                let evidence = Evidence::Blocking(Blocking { times });
                findings.push(Finding::new(load.group.clone(), &anomaly, evidence, roles));
            }
        }
    }
    findings
}

/// A process is in state D from a vfork until its child calls exec. That is the cost of starting it.
fn is_blocked(id: &Id, stretch: &Stretch) -> bool {
    let times = stretch.times(id);
    let mut families = stretch
        .loads
        .values()
        .filter_map(|load| load.group.family.as_ref());
    is_held(&times, stretch)
        && !is_io(&times)
        && !families.any(|family| family.tie == Tie::ShortLived && family.pid == id.kin.head)
}
