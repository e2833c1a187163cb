//! What changed between two totals, by name or by cgroup, and per second.

use std::collections::BTreeMap;

use super::function_changes::{FunctionChange, function_changes};
use super::{TimelineEntry, by_listener, group};
use crate::model::{By, Field, Figures, Interval, Name, Requests, SortKey};

pub struct Change {
    pub key: Name,
    /// Before and after. A side on which the key had no process is missing.
    pub sides: [Option<Figures>; 2],
}

/// One address under one name or cgroup, on all hosts.
pub struct ServiceChange {
    pub address: Name,
    pub key: Name,
    /// Before and after. A side that was recorded without `--requests` is missing.
    pub sides: [Option<ServiceSide>; 2],
}

#[derive(Default)]
pub struct ServiceSide {
    pub requests: Requests,
    pub per_second: f64,
    /// How many clients were waiting, on average.
    waiting: f64,
}

pub struct Diff {
    pub by: By,
    pub lengths_ns: [u64; 2],
    pub changes: Vec<Change>,
    /// Missing if neither side was recorded with `--requests`.
    pub services: Option<Vec<ServiceChange>>,
    /// Missing unless both sides were recorded with `--profile`.
    pub functions: Option<Vec<FunctionChange>>,
    /// With `--skip-idle`, a side may be missing because it only slept.
    pub lacks_idle: bool,
}

impl Diff {
    /// The largest change in `key` comes first. By default that is the sum of the changes in the active states.
    pub fn new(totals: [&Interval; 2], by: By, key: SortKey) -> Self {
        let mut sides: BTreeMap<Name, [Option<Figures>; 2]> = BTreeMap::new();
        for (side, total) in totals.into_iter().enumerate() {
            for group in group(total, by).unwrap_or_default() {
                sides.entry(group.key).or_default()[side]
                    .get_or_insert_default()
                    .add(&group.figures);
            }
        }
        let mut diff = Self {
            by,
            lengths_ns: totals.map(|total| total.length_ns),
            changes: Vec::new(),
            services: service_changes(totals, by),
            functions: (totals[0]
                .profile
                .as_deref()
                .zip(totals[1].profile.as_deref()))
            .map(|sides| function_changes(sides.into(), by)),
            lacks_idle: false,
        };
        let size = |change: &Change, key| diff.growth(change, key).map_or(0.0, f64::abs);
        let mut changes: Vec<_> = (sides.into_iter().map(|(key, sides)| Change { key, sides }))
            .map(|change| match key {
                SortKey::Active => (
                    TimelineEntry::STATES
                        .map(|state| size(&change, SortKey::Field(state)))
                        .iter()
                        .sum(),
                    change,
                ),
                key => (size(&change, key), change),
            })
            .collect();
        changes.sort_by(|a: &(f64, _), b| b.0.total_cmp(&a.0));
        diff.changes = changes.into_iter().map(|sized| sized.1).collect();
        diff
    }

    /// A figure before and after: per second if it adds up, and as it is if it is a latency.
    pub fn values(&self, change: &Change, key: SortKey) -> [Option<f64>; 2] {
        [0, 1].map(|side| {
            let value = change.sides[side]
                .as_ref()
                .map_or(Some(0), |figures| key.figure(figures))? as f64;
            Some(match key {
                SortKey::MaxWait | SortKey::P99Wait | SortKey::Rss => value,
                _ => value * 1e9 / self.lengths_ns[side].max(1) as f64,
            })
        })
    }

    pub fn growth(&self, change: &Change, key: SortKey) -> Option<f64> {
        let [before, after] = self.values(change, key);
        Some(after? - before?)
    }

    /// Every figure that is compared.
    pub fn keys() -> impl Iterator<Item = SortKey> {
        Field::ALL
            .map(SortKey::Field)
            .into_iter()
            .chain([SortKey::P99Wait, SortKey::MaxWait])
    }
}

/// The largest change in the time that clients waited comes first.
fn service_changes(totals: [&Interval; 2], by: By) -> Option<Vec<ServiceChange>> {
    totals.iter().find(|total| total.services.is_some())?;
    let no_requests =
        || totals.map(|total| total.services.as_ref().map(|_| ServiceSide::default()));
    let mut sides = BTreeMap::new();
    for (side, total) in totals.into_iter().enumerate() {
        for service in by_listener(total.services.as_deref().unwrap_or_default()) {
            let key = (
                service.address.clone(),
                by.key(&service.comm, service.cgroup.as_ref()),
            );
            let sum = sides.entry(key).or_insert_with(no_requests)[side].get_or_insert_default();
            let watched_ns = service.watched_ns.unwrap_or(total.length_ns).max(1);
            sum.requests.add(&service.requests);
            sum.per_second += service.per_second(total.length_ns);
            sum.waiting += service.requests.waited_ns() as f64 / watched_ns as f64;
        }
    }
    let mut changes: Vec<_> = (sides.into_iter())
        .map(|((address, key), sides)| ServiceChange {
            address,
            key,
            sides,
        })
        .collect();
    let size = |change: &ServiceChange| {
        let waiting = |side: usize| change.sides[side].as_ref().map_or(0.0, |it| it.waiting);
        (waiting(1) - waiting(0)).abs()
    };
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    Some(changes)
}
