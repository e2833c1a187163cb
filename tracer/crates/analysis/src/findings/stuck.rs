//! A stuck thread: one wait in state D that goes on.

use std::collections::BTreeSet;

use super::anomaly::anomalies_where;
use super::evidence::Evidence;
use super::finding::{Attribution, Finding, Kind};
use super::stretch::Stretch;
use crate::thresholds::waits::STUCK_NS;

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
            let Some(stuck) = stuck.filter(|stuck| stuck.ns >= STUCK_NS) else {
                continue;
            };
            let harm = stuck.ns.min(anomaly.sum.length_ns.saturating_add(STUCK_NS)) as f64;
            let who = Attribution {
                victims: vec![id.clone()],

                is_proven: true,
                ..Attribution::default()
            };
            findings.push(
                Finding::new(
                    Kind::StuckThread,
                    stuck.process.clone(),
                    stuck.ns,
                    harm,
                    Evidence::LongWait(*stuck),
                )
                .during(&anomaly, who),
            );
        }
    }
    findings
}
