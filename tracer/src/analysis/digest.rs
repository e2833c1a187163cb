//! Takes a recording's intervals in one pass, and keeps all that a report says of them.

use std::collections::BTreeMap;

use super::findings::{self, Finding, Watcher};
use super::totals::Totals;
use super::{History, Moment, Tree, moment, narrow, select_ids};
use crate::model::{By, Interval, Name, Origin, Selection};

#[derive(Default)]
struct Host {
    totals: Totals,
    watcher: Watcher,
    history: History,
    boot_id: Option<Name>,
}

#[derive(Default)]
pub struct Digest {
    selection: Selection,
    tree: Tree,
    hosts: BTreeMap<Name, Host>,
    keeps_history: bool,
    moments: Option<Vec<Moment>>,
}

#[derive(Default)]
pub struct Report {
    /// As long as the longest host's time.
    pub total: Interval,
    /// The one that was asked for, with the dumps' own grouping if they had one.
    pub selection: Selection,
    pub findings: Vec<Finding>,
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
        self.moments = Some(Vec::new());
    }

    /// How rows are grouped, if that is settled.
    pub fn by(&self) -> Option<By> {
        self.selection.by
    }

    /// Takes an interval with all its rows: a culprit need not be among those selected.
    pub fn add(&mut self, mut interval: Interval) {
        self.selection.by = self.selection.by.or(interval.grouped);
        let suspects = moment::suspects(&interval);
        self.tree.mark(&mut interval, self.selection.tree);
        select_ids(&mut interval, &self.selection);
        narrow(&mut interval, &self.selection);

        let host = self.hosts.entry(interval.origin.host.clone()).or_default();
        let boot_id = host.boot_id.get_or_insert(interval.origin.boot_id.clone());
        if *boot_id != interval.origin.boot_id {
            *boot_id = Name::default();
        }
        host.watcher.watch(&interval, &suspects);
        if self.keeps_history {
            host.history.add(&interval);
        }
        if let Some(moments) = &mut self.moments {
            moments.push(Moment::new(&interval, &suspects));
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
            moments: self.moments.unwrap_or_default(),
            ..Report::default()
        };
        report.moments.sort_by_key(|moment| moment.end);
        let is_one_host = self.hosts.len() == 1;
        for (name, host) in self.hosts {
            report.findings.extend(host.watcher.finish());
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
        findings::rank(&mut report.findings);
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
    total.health.add(part.health);
    total.end = total.end.max(part.end);
    total.length_ns = total.length_ns.max(part.length_ns);
}
