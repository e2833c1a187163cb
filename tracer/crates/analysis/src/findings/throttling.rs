//! Throttling: a CPU quota holds a cgroup back.

use std::collections::BTreeMap;

use super::anomaly::{Anomaly, anomalies};
use super::evidence::{Evidence, Throttling};
use super::finding::{Attribution, Finding, Kind};
use super::harm::harm;
use super::stretch::{GroupId, Stretch, Times};
use crate::gather;
use crate::thresholds::findings::{LEAST_THROTTLED_NS, NOTICEABLE_SHARE, part};

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let mut cgroups: BTreeMap<_, Vec<&GroupId>> = BTreeMap::new();
    for (id, load) in stretches.iter().flat_map(Stretch::selected) {
        if load.times.throttled_ns > 0 {
            let members = cgroups.entry(id.key.cgroup.as_ref().ok_or(id)).or_default();
            if let Err(at) = members.binary_search(&id) {
                members.insert(at, id);
            }
        }
    }
    let mut findings = Vec::new();
    for members in cgroups.values() {
        // An anomaly ends when the quota changes.
        let anomalies = anomalies(stretches, |position| {
            let (stretch, throttling) = (&stretches[position], sum(&stretches[position], members));
            let least_ns = part(stretch.length_ns, NOTICEABLE_SHARE).clamp(1, LEAST_THROTTLED_NS);
            let times = throttling.times;
            (times.throttled_ns >= least_ns.max(part(times.run_ns, NOTICEABLE_SHARE)))
                .then(|| Vec::from_iter(throttling.quota))
        });
        findings.extend(
            anomalies
                .iter()
                .filter_map(|anomaly| finding(anomaly, members)),
        );
    }
    findings
}

fn sum(stretch: &Stretch, members: &[&GroupId]) -> Throttling {
    let mut sum = Throttling {
        cgroup: None,
        quota: None,
        times: Times::default(),
    };
    for (_, load) in (stretch.loads.iter()).filter(|(id, _)| members.binary_search(id).is_ok()) {
        sum.cgroup.clone_from(&load.group.cgroup);
        sum.times.add(&load.times);
        sum.quota = sum.quota.or(load.quota.clone());
    }
    sum
}

fn finding(anomaly: &Anomaly, members: &[&GroupId]) -> Option<Finding> {
    let throttling = sum(&anomaly.sum, members);
    let Times {
        throttled_ns,
        run_ns,
        ..
    } = throttling.times;
    let loads = (anomaly.sum.loads.iter()).filter(|(id, _)| members.binary_search(id).is_ok());
    let victims = gather(
        loads
            .clone()
            .map(|(_, load)| (load.group.clone(), load.times.throttled_ns)),
    );
    let (victim, _) = victims
        .into_iter()
        .next()
        .filter(|_| throttled_ns >= LEAST_THROTTLED_NS)?;
    let harm = harm(throttled_ns, run_ns, anomaly.sum.length_ns);
    let who = Attribution {
        victims: loads.map(|(id, _)| id.clone()).collect(),

        is_proven: true,
        ..Attribution::default()
    };
    Some(
        Finding::new(
            Kind::QuotaThrottling,
            victim,
            throttled_ns,
            harm,
            Evidence::Throttling(throttling),
        )
        .during(anomaly, who),
    )
}
