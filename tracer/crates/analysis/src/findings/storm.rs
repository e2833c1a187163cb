//! A storm: one parent starts short-lived processes at a rate that is a load in itself.
//!
//! A build starts many too. But they do real work, in several programs, and several at a time.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use super::anomaly::{Anomaly, anomalies_where};
use super::evidence::{Evidence, Storm};
use super::finding::{Attribution, Finding, Kind};
use super::stretch::{GroupId, Load, Stretch, Times};
use crate::model::{Interval, Name, Pid, ProcessGroup, Relation};
use crate::thresholds::SECOND;
use crate::thresholds::findings::{
    CHURN_PER_SECOND, LOOP_CPUS, LOOP_PER_SECOND, MINOR_SHARE, MOST, ONE_PROGRAM_SHARE, PARALLEL,
    STORM_DISCOUNT, STORM_PROCESSES, part,
};

/// The parents that had several short-lived processes of one name going at once.
pub(super) fn parallel_parents(interval: &Interval) -> HashSet<(Pid, &Name)> {
    let mut lives: HashMap<_, (u64, u64, u64)> = HashMap::default();
    for row in &interval.processes {
        if row
            .family
            .as_ref()
            .is_some_and(|family| family.relation == Relation::ShortLived)
        {
            let start_ns = row.key.start_us.saturating_mul(1000);
            let (first_ns, last_ns, sum_ns) = lives
                .entry((row.ppid, &row.comm))
                .or_insert((start_ns, 0, 0));
            *first_ns = start_ns.min(*first_ns);
            *last_ns = start_ns.saturating_add(row.lived_ns()).max(*last_ns);
            *sum_ns = sum_ns.saturating_add(row.lived_ns());
        }
    }
    lives.retain(|_, (first_ns, last_ns, sum_ns)| {
        *sum_ns > part(interval.length_ns.min(*last_ns - *first_ns), PARALLEL)
    });
    lives.into_keys().collect()
}

pub(super) fn find(stretches: &[Stretch]) -> Vec<Finding> {
    let loads = stretches.iter().flat_map(Stretch::selected);
    let ids = loads.filter(|(id, _)| id.key.is_short_lived);
    let heads: BTreeSet<_> = ids.map(|(id, _)| id.key.head).collect();
    let of_head = |head| {
        let anomalies =
            anomalies_where(stretches, |stretch| Storm::of(stretch, head).rages(stretch));
        anomalies
            .into_iter()
            .filter_map(move |anomaly| finding(&anomaly, head))
    };
    heads.into_iter().flat_map(of_head).collect()
}

fn children(stretch: &Stretch, head: Pid) -> impl Iterator<Item = (&GroupId, &Load)> {
    (stretch.selected()).filter(move |(id, _)| id.key.is_short_lived && id.key.head == head)
}

impl Storm {
    fn of(stretch: &Stretch, head: Pid) -> Self {
        let mut times = Times::default();
        let mut programs = Vec::new();
        for (id, load) in children(stretch, head) {
            times.add(&load.times);
            programs.push((id.key.comm.clone(), load.times.exits));
        }
        programs.sort_by_key(|program| Reverse(program.1));
        Self { times, programs }
    }

    fn rages(&self, stretch: &Stretch) -> bool {
        let times = &self.times;
        let per_second = stretch.rate(times.exits) * SECOND as f64;
        let is_churn =
            per_second >= CHURN_PER_SECOND && times.trivial_run_ns >= part(times.run_ns, MOST);
        let is_one_program = self
            .programs
            .first()
            .is_some_and(|most| most.1 as f64 >= times.exits as f64 * ONE_PROGRAM_SHARE);
        let is_loop = per_second >= LOOP_PER_SECOND
            && stretch.rate(times.run_ns) >= LOOP_CPUS
            && is_one_program
            && times.parallel_exits <= part(times.exits, MINOR_SHARE);
        is_churn || is_loop
    }
}

fn finding(anomaly: &Anomaly, head: Pid) -> Option<Finding> {
    let storm =
        Some(Storm::of(&anomaly.sum, head)).filter(|storm| storm.times.exits >= STORM_PROCESSES)?;
    let family = children(&anomaly.sum, head).find_map(|(_, load)| load.group.family.as_ref())?;

    let harm = storm.times.run_ns.min(anomaly.sum.length_ns) as f64 / STORM_DISCOUNT;
    let who = Attribution {
        culprits: children(&anomaly.sum, head)
            .map(|(id, _)| id.clone())
            .collect(),

        ..Attribution::default()
    };
    Some(
        Finding::new(
            Kind::ProcessStorm,
            ProcessGroup::head_of(family),
            storm.times.active_ns(),
            harm,
            Evidence::Storm(storm),
        )
        .during(anomaly, who),
    )
}
