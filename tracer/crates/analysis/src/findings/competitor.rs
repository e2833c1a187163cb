//! Who may have taken a victim's time, and what speaks for each.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::baseline::Baseline;
use super::stretch::{GroupId, Load, Stretch, Times};
use crate::model::{ProcessGroup, Relation};
use crate::thresholds::findings::{GROWTH, MAX_NAMED, MINOR_SHARE, PEER_SHARE, part};
use crate::{Part, Role, gather};

/// Besides those that blame names, this many of a stretch's most active process groups are looked at.
const MAX_COMPETITORS: usize = 24;

#[derive(Clone, Debug)]
pub struct Competitor {
    pub group: ProcessGroup,
    /// How long it held a CPU that the victim was waiting for. Only with blame.
    pub held_ns: u64,
    /// All 0 if it has no row.
    pub times: Times,
    /// How long it runs in as much baseline time, if the recording has any.
    pub usual_run_ns: Option<u64>,
    /// Whether it is the victim itself, or part of the same job.
    pub is_own: bool,
    pub(super) ids: Vec<GroupId>,
    /// Whether it both ran and wanted to run more than in the baseline. A fellow victim only wants more.
    pub(super) has_grown: bool,
    pub(super) is_batch: bool,
    /// What it is ranked by.
    pub(super) weight_ns: u64,
}

impl Part for Competitor {
    fn group(&mut self) -> &mut ProcessGroup {
        &mut self.group
    }

    fn size(&self) -> u64 {
        self.weight_ns
    }

    fn add(&mut self, mut other: Self) {
        self.held_ns = self.held_ns.saturating_add(other.held_ns);
        self.times.add(&other.times);
        self.usual_run_ns =
            (self.usual_run_ns.zip(other.usual_run_ns)).map(|(a, b)| a.saturating_add(b));
        self.ids.append(&mut other.ids);
        self.weight_ns = self.weight_ns.saturating_add(other.weight_ns);
    }

    fn role(&self) -> Role {
        Role {
            is_batch: self.is_batch,
            is_own: self.is_own,
        }
    }
}

impl Competitor {
    pub(super) fn all(victim: &GroupId, now: &Stretch, baseline: Option<&Baseline>) -> Vec<Self> {
        let Some(own) = now.loads.get(victim) else {
            return Vec::new();
        };
        let mut active: Vec<_> = now.loads.iter().collect();
        active.sort_by_key(|(_, load)| {
            Reverse(load.times.run_ns.saturating_add(load.times.iowait_ns))
        });
        // With asynchronous I/O, one can load a disk and hardly run or wait.
        let heaviest = now
            .loads
            .iter()
            .filter(|(id, load)| *id != victim && load.times.bytes() > 0);
        let heaviest = heaviest.max_by_key(|(_, load)| load.times.bytes());
        let active = active
            .into_iter()
            .take(MAX_COMPETITORS)
            .chain(heaviest)
            .map(|(id, _)| id);
        let ids: BTreeSet<_> = active
            .chain(own.holders.iter().flatten().map(|(id, _)| id))
            .collect();
        let competitor = |id: &GroupId| {
            let load = now.loads.get(id);
            let held = own.holders.as_ref().and_then(|holders| holders.get(id));
            let group = load.map(|load| &load.group).or(held.map(|held| &held.0))?;
            let times = now.times(id);
            let usual = baseline.map(|baseline| {
                let usual = baseline.times(id);
                [usual.run_ns, usual.demand_ns()].map(|ns| baseline.scaled(ns, now))
            });
            let has_grown = match (load, baseline.zip(usual)) {
                (_, None) => false,
                (Some(_), Some((_, usual))) => {
                    std::iter::zip([times.run_ns, times.demand_ns()], usual)
                        .all(|(ns, usual_ns)| ns as f64 > usual_ns as f64 * GROWTH)
                }
                // Of a process that was not recorded, only its share of the victim's waits is known.
                (None, Some((baseline, _))) => {
                    baseline.scaled(baseline.held_ns(victim, id), now)
                        < held.map_or(0, |held| part(held.1, MINOR_SHARE))
                }
            };
            Some(Self {
                group: group.clone(),
                held_ns: held.map_or(0, |held| held.1),
                times,
                usual_run_ns: usual.map(|usual| usual[0]).filter(|_| load.is_some()),
                is_own: is_own((victim, own), (id, group)),
                ids: vec![id.clone()],
                has_grown,
                is_batch: load.is_some_and(Load::is_batch),
                weight_ns: 0,
            })
        };
        ids.into_iter().filter_map(competitor).collect()
    }

    /// Those with some weight, gathered, the heaviest first.
    pub(super) fn ranked(competitors: &[Self], weight_ns: impl Fn(&Self) -> u64) -> Vec<Self> {
        let weighed = competitors
            .iter()
            .map(|competitor| (competitor, weight_ns(competitor)));
        gather(
            weighed
                .filter(|&(_, ns)| ns > 0)
                .map(|(competitor, weight_ns)| Self {
                    weight_ns,
                    ..competitor.clone()
                }),
        )
    }

    /// The heaviest and those near it, if together they weigh `least_ns`.
    pub(super) fn leading(mut ranked: Vec<Self>, least_ns: u64) -> Option<Vec<Self>> {
        let most_ns = ranked.first()?.weight_ns;
        ranked.retain(|competitor| competitor.weight_ns >= part(most_ns, PEER_SHARE));
        ranked.truncate(MAX_NAMED);
        (total(&ranked, |it| it.weight_ns) >= least_ns).then_some(ranked)
    }

    /// Whether the two have a process in common.
    pub fn meets(&self, other: &Self) -> bool {
        self.ids.iter().any(|id| other.ids.contains(id))
    }

    pub fn added_run_ns(&self) -> u64 {
        self.times
            .run_ns
            .saturating_sub(self.usual_run_ns.unwrap_or(0))
    }
}

pub(super) fn total(competitors: &[Competitor], ns: impl Fn(&Competitor) -> u64) -> u64 {
    competitors.iter().map(ns).fold(0, u64::saturating_add)
}

pub(super) fn ids(competitors: &[Competitor]) -> Vec<GroupId> {
    competitors.iter().flat_map(|it| it.ids.clone()).collect()
}

/// A parent that waits behind the processes it started has no neighbour to blame, and nor have they.
fn is_own((victim, load): (&GroupId, &Load), (other, group): (&GroupId, &ProcessGroup)) -> bool {
    let starter = |group: &ProcessGroup| {
        let family = group.family.as_ref();
        family
            .filter(|family| family.relation != Relation::Worker)
            .map(|family| family.pid)
    };
    let is_runaway = other.is_runaway && !victim.is_runaway;
    let is_one_service = other.key.head == victim.key.head && other.key.head.0 != 0 && !is_runaway;
    let is_one_job = victim.key.is_short_lived || other.key.is_short_lived;
    other == victim
        || (is_one_service
            && (is_one_job || other.key == victim.key)
            && other.is_selected == victim.is_selected)
        || starter(group) == Some(victim.key.head)
        || (is_one_job
            && load.is_batch()
            && starter(group).is_some()
            && starter(group) == starter(&load.group))
}
