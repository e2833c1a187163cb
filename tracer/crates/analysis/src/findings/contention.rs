//! Contention: a process group waits for a CPU that others hold.

use super::anomaly::{Anomaly, anomalies};
use super::baseline::VictimHistory;
use super::competitor::{self, Competitor};
use super::cpu_wait::CpuWait;
use super::evidence::{Contention, Evidence};
use super::finding::{Attribution, Finding, Kind};
use super::harm::harm;
use super::stretch::Stretch;
use crate::thresholds::findings::{
    BATCH_DISCOUNT, LEAST_PROVEN_LOSS_NS, LEAST_STALL_NS, UNPROVEN_DISCOUNT,
};

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut findings = Vec::new();
    for victim in VictimHistory::of_victims(stretches, |times| times.wait_ns) {
        let causes = |(position, stretch)| {
            let wait = CpuWait::new(&victim, stretch, &(position..=position))?;
            Some(wait.causes(&wait.judge()?))
        };
        let causes: Vec<_> = stretches.iter().enumerate().map(causes).collect();
        let named = anomalies(stretches, |position| {
            causes[position].clone().filter(|ids| !ids.is_empty())
        });
        // Beside an anomaly with a culprit, a stretch without one is only its edge.
        let is_edge = |position: usize| {
            (named.iter()).any(|anomaly| {
                position + 1 >= *anomaly.positions.start()
                    && position <= anomaly.positions.end() + 1
            })
        };
        let unnamed = anomalies(stretches, |position| {
            causes[position]
                .clone()
                .filter(|ids| ids.is_empty() && !is_edge(position))
        });
        findings.extend(
            named
                .iter()
                .chain(&unnamed)
                .filter_map(|anomaly| finding(&victim, anomaly)),
        );
    }
    findings
}

fn finding(victim: &VictimHistory, anomaly: &Anomaly) -> Option<Finding> {
    let wait = CpuWait::new(victim, &anomaly.sum, &anomaly.positions)?;
    let behind = wait.judge()?;
    let is_proven = behind.culprits().iter().any(|culprit| culprit.has_grown);
    let (times, lost_ns) = (wait.load.times, wait.lost_ns(&behind));
    let discount = if wait.is_batch { BATCH_DISCOUNT } else { 1.0 }
        * if is_proven { 1.0 } else { UNPROVEN_DISCOUNT };
    let harm = harm(
        times.wait_ns,
        times.run_ns,
        anomaly.sum.length_ns.min(lost_ns),
    ) / discount;
    let who = Attribution {
        victims: vec![victim.id.clone()],
        culprits: competitor::ids(behind.culprits()),

        is_proven,
        is_batch: wait.is_batch,
    };
    let holders = || Competitor::ranked(&wait.competitors, |competitor| competitor.held_ns);
    let evidence = Evidence::Contention(Contention {
        times,
        usual: wait.usual,
        behind,
        holders: wait.load.holders.is_some().then(holders),
        had_idle_cpu: anomaly.sum.is_lopsided(),
    });
    let least_ns = if is_proven {
        LEAST_PROVEN_LOSS_NS
    } else {
        LEAST_STALL_NS
    };
    (lost_ns >= least_ns).then(|| {
        Finding::new(
            Kind::CpuContention,
            wait.load.group.clone(),
            times.wait_ns,
            harm,
            evidence,
        )
        .during(anomaly, who)
    })
}
