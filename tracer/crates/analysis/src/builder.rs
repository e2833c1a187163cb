//! Takes a recording's intervals in one pass, and keeps all that a report says of them.

use std::collections::BTreeMap;

use super::findings::{self, Incident, Watcher};
use super::join::Partners;
use super::{
    Accumulator, Folding, History, IdleParent, IdleParents, Lineage, TimelineEntry, Tree, narrow,
    narrow_groups, select_ids, select_profile, select_slow,
};
use crate::model::slow::Slow;
use crate::model::{By, Interval, Name, Origin, ProcessGroup, Sampled, Selection};

#[derive(Default)]
struct Host {
    totals: Accumulator,
    lineage: Lineage,
    watcher: Watcher,
    timeline: Vec<TimelineEntry>,
    boot_id: Option<Name>,
    /// The slow requests that the selection leaves out. A selected call may still be one of them.
    unselected: Option<Box<Slow>>,
}

#[derive(Default)]
pub struct ReportBuilder {
    selection: Selection,
    tree: Tree,
    hosts: BTreeMap<Name, Host>,
    history: Option<History>,
    keeps_timeline: bool,
    keeps_profile: bool,
    idle_parents: IdleParents,
}

#[derive(Default)]
pub struct Report {
    /// As long as the longest host's time.
    pub total: Interval,
    /// The one that was asked for, with the dumps' own grouping if they had one.
    pub selection: Selection,
    pub incidents: Vec<Incident>,
    /// How many findings were too minor for `incidents`.
    pub lesser_findings: u64,
    /// Who ran most, and for how long.
    pub busiest: Option<(ProcessGroup, u64)>,
    pub idle_parent: Option<IdleParent>,
    pub host_count: usize,
    /// These two are empty unless they were asked for.
    pub history: History,
    pub timeline: Vec<TimelineEntry>,
    /// Whether processes that exited were too many to keep their own rows.
    pub has_folded: bool,
}

impl ReportBuilder {
    pub fn new(selection: &Selection) -> Self {
        Self {
            selection: selection.clone(),
            ..Self::default()
        }
    }

    pub fn keep_history(&mut self) {
        self.history = Some(History::default());
    }

    pub fn keep_timeline(&mut self) {
        self.keeps_timeline = true;
    }

    /// Has the total keep the stacks of `run --profile`.
    pub fn keep_profile(&mut self) {
        self.keeps_profile = true;
    }

    /// How many rows the totals of a host have so far.
    pub fn row_count(&self, host: &str) -> usize {
        self.hosts
            .get(host)
            .map_or(0, |host| host.totals.row_count())
    }

    /// How rows are grouped, if that is settled.
    pub fn by(&self) -> Option<By> {
        self.selection.by
    }

    /// Takes an interval with all its rows: a culprit need not be among those selected.
    pub fn add(&mut self, mut interval: Interval) {
        self.selection.by = self.selection.by.or(interval.grouped);
        let host = self.hosts.entry(interval.origin.host.clone());
        let host = host.or_insert_with(|| Host {
            totals: Accumulator::new(Folding::Report),
            watcher: Watcher::new(self.keeps_timeline),
            ..Host::default()
        });
        host.lineage.mark(&mut interval);
        self.idle_parents.add(&interval, &self.selection);
        self.tree.mark(&mut interval, self.selection.tree);
        let mut unselected = select_ids(&mut interval, &self.selection);
        unselected.extend(narrow(&mut interval, &self.selection));
        let unselected_groups = narrow_groups(&mut interval, &self.selection);
        let mut episodes = select_slow(&mut interval, &self.selection);
        episodes.retain(|episode| episode.id.is_some());
        let others = Slow {
            episodes,
            ..Slow::default()
        };
        Slow::sum(&mut host.unselected, Some(others.into()));

        let boot_id = host.boot_id.get_or_insert(interval.origin.boot_id.clone());
        if *boot_id != interval.origin.boot_id {
            *boot_id = Name::default();
        }
        host.watcher
            .watch(&interval, &unselected, &unselected_groups);
        select_profile(&mut interval, &self.selection);
        if let Some(history) = &mut self.history {
            history.add(&interval, &self.selection);
        }
        if self.keeps_timeline {
            host.timeline.push(TimelineEntry::new(&interval));
        }
        interval.profile.take_if(|_| !self.keeps_profile);
        if !self.selection.wants_threads() {
            interval.threads.clear();
        }
        host.totals.split_by(self.selection.by.unwrap_or_default());
        host.totals.add_unordered(interval);
    }

    pub fn finish(self) -> Report {
        let mut history = self.history.unwrap_or_default();
        history.finish(&self.selection);
        let mut report = Report {
            host_count: self.hosts.len(),
            history,
            selection: self.selection,
            idle_parent: self.idle_parents.worst(),
            ..Report::default()
        };
        let is_one_host = self.hosts.len() == 1;
        let (mut totals, mut hosts) = (BTreeMap::new(), self.hosts);
        for (name, host) in &mut hosts {
            report.has_folded |= !host.totals.summary().folds.is_empty();
            let watched_ns = Some(host.totals.watched_ns());
            let mut total = std::mem::take(&mut host.totals).finish();
            (total.sockets_mut().flatten()).for_each(|it| it.watched_ns = watched_ns);
            if !is_one_host {
                (total.slow.iter_mut().chain(&mut host.unselected))
                    .for_each(|it| it.set_host(name));
            }
            totals.insert(name.clone(), total);
        }
        join(
            &mut totals,
            hosts.values().flat_map(|host| host.unselected.as_deref()),
        );
        let mut slow_findings = findings::of_slow(&totals);
        for ((name, mut host), mut total) in hosts.into_iter().zip(totals.into_values()) {
            let slow = slow_findings.remove(&name).unwrap_or_default();
            let diagnosis = host.watcher.finish(&name, slow);
            report.incidents.extend(diagnosis.incidents);
            report.busiest = diagnosis.busiest.filter(|_| is_one_host);
            host.timeline.sort_by_key(|entry| entry.end);
            let timeline = host.timeline.into_iter().zip(diagnosis.victims);
            (report.timeline)
                .extend(timeline.map(|(entry, victim)| TimelineEntry { victim, ..entry }));
            total.processes.sort_by_key(|process| process.key);
            (total.threads).sort_by_key(|thread| (thread.process, thread.tid, thread.start_us));
            if is_one_host {
                let origin = Origin {
                    host: name.clone(),
                    boot_id: host.boot_id.unwrap_or_default(),
                    run_id: Name::default(),
                };
                report.total = Interval {
                    origin,
                    seq: 0,
                    ..total
                };
            } else {
                add_beside(&mut report.total, total, &name);
            }
        }
        report.total.slow.iter_mut().for_each(|slow| slow.tidy());
        report.timeline.sort_by_key(|entry| entry.end);
        report.lesser_findings = findings::shortlist(&mut report.incidents);
        report
    }
}

/// Follows the calls in each host's slow episodes to the others'.
fn join<'a>(totals: &mut BTreeMap<Name, Interval>, unselected: impl Iterator<Item = &'a Slow>) {
    let selected = totals.values().flat_map(|total| total.slow.as_deref());
    let selected = selected.flat_map(|slow| &slow.episodes);
    let unselected = Vec::from_iter(unselected.flat_map(|slow| &slow.episodes));
    let mut partners = Partners::new(selected.chain(unselected));
    for slow in totals.values_mut().flat_map(|total| &mut total.slow) {
        (slow.episodes.iter_mut()).for_each(|episode| partners.join(episode));
    }
}

/// Adds a host's rows to those of the hosts that ran beside it.
fn add_beside(total: &mut Interval, mut part: Interval, host: &Name) {
    for process in &mut part.processes {
        process.host = Some(host.clone());
    }
    for group in &mut part.groups {
        group.host = Some(host.clone());
    }
    total
        .cpu_hosts
        .extend(part.cpus.iter().map(|_| host.clone()));
    total.cpus.append(&mut part.cpus);
    total.processes.append(&mut part.processes);
    total.threads.append(&mut part.threads);
    total.groups.append(&mut part.groups);
    (part.sockets_mut().flatten()).for_each(|service| service.host = Some(host.clone()));
    for (sums, part) in [
        (&mut total.services, part.services),
        (&mut total.calls, part.calls),
    ] {
        part.into_iter()
            .for_each(|it| sums.get_or_insert_default().extend(it));
    }
    Slow::sum(&mut total.slow, part.slow);
    let length_ns =
        [&total.profile, &part.profile].map(|it| it.as_ref().map_or(0, |it| it.length_ns));
    Sampled::sum(&mut total.profile, part.profile);
    (total.profile.iter_mut()).for_each(|it| it.length_ns = length_ns[0].max(length_ns[1]));
    total.pressure = None;
    total.grouped = total.grouped.or(part.grouped);
    part.health.count_lost_threads_as_new();
    total.health.add(part.health);
    total.has_families |= part.has_families;
    total.end = total.end.max(part.end);
    total.length_ns = total.length_ns.max(part.length_ns);
}
