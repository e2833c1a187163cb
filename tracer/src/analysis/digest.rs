//! Takes a recording's intervals in one pass, and keeps all that a report says of them.

use std::collections::BTreeMap;

use super::findings::{self, Incident, Watcher};
use super::totals::Totals;
use super::{History, IdleParent, IdleParents, Lineage, Moment, Party, Tree, narrow, select_ids};
use crate::model::{By, Interval, Name, Origin, Selection};

#[derive(Default)]
struct Host {
    totals: Totals,
    lineage: Lineage,
    watcher: Watcher,
    moments: Vec<Moment>,
    history: History,
    boot_id: Option<Name>,
}

#[derive(Default)]
pub struct Digest {
    selection: Selection,
    tree: Tree,
    hosts: BTreeMap<Name, Host>,
    keeps_history: bool,
    keeps_moments: bool,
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
    pub busiest: Option<(Party, u64)>,
    pub idle_parent: Option<IdleParent>,
    /// One for each host. They are empty unless they were asked for, as `moments` is.
    pub histories: Vec<(Name, History)>,
    pub moments: Vec<Moment>,
    /// Whether processes that exited were too many to keep their own rows.
    pub has_folded: bool,
}

impl Digest {
    pub fn new(selection: &Selection) -> Self {
        Self {
            selection: selection.clone(),
            ..Self::default()
        }
    }

    pub fn keep_history(&mut self) {
        self.keeps_history = true;
    }

    pub fn keep_moments(&mut self) {
        self.keeps_moments = true;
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
            watcher: Watcher::new(self.keeps_moments),
            ..Host::default()
        });
        host.lineage.mark(&mut interval);
        self.idle_parents.add(&interval, &self.selection);
        self.tree.mark(&mut interval, self.selection.tree);
        let mut unselected = select_ids(&mut interval, &self.selection);
        unselected.extend(narrow(&mut interval, &self.selection));

        let boot_id = host.boot_id.get_or_insert(interval.origin.boot_id.clone());
        if *boot_id != interval.origin.boot_id {
            *boot_id = Name::default();
        }
        host.watcher.watch(&interval, &unselected);
        if self.keeps_history {
            host.history.add(&interval);
        }
        if self.keeps_moments {
            host.moments.push(Moment::new(&interval));
        }
        if !self.selection.wants_threads() {
            interval.threads.clear();
        }
        host.totals
            .add(interval, self.selection.by.unwrap_or_default());
    }

    pub fn finish(self) -> Report {
        let mut report = Report {
            selection: self.selection,
            idle_parent: self.idle_parents.worst(),
            ..Report::default()
        };
        let is_one_host = self.hosts.len() == 1;
        for (name, mut host) in self.hosts {
            let diagnosis = host.watcher.finish(&name);
            report.incidents.extend(diagnosis.incidents);
            report.busiest = diagnosis.busiest.filter(|_| is_one_host);
            host.moments.sort_by_key(|moment| moment.end);
            let moments = host.moments.into_iter().zip(diagnosis.victims);
            (report.moments).extend(moments.map(|(moment, victim)| Moment { victim, ..moment }));
            report.has_folded |= host.totals.has_folded();
            let total = host.totals.finish();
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
            report.histories.push((name, host.history));
        }
        report.moments.sort_by_key(|moment| moment.end);
        report.lesser_findings = findings::shortlist(&mut report.incidents);
        report
    }
}

/// Adds a host's rows to those of the hosts that ran beside it.
fn add_beside(total: &mut Interval, mut part: Interval, host: &Name) {
    for process in &mut part.processes {
        process.host = Some(host.clone());
    }
    total
        .cpu_hosts
        .extend(part.cpus.iter().map(|_| host.clone()));
    total.cpus.append(&mut part.cpus);
    total.processes.append(&mut part.processes);
    total.threads.append(&mut part.threads);
    // Another host's threads are all others.
    part.health.lost.new_threads = part.health.lost.threads;
    total.health.add(part.health);
    total.has_families |= part.has_families;
    total.end = total.end.max(part.end);
    total.length_ns = total.length_ns.max(part.length_ns);
}
