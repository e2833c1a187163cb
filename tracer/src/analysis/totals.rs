//! The sum of one host's intervals. Adding one costs as much as its own rows, however many came before.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::mem;

use foldhash::HashMap;

use super::Folds;
use crate::model::{By, Interval, Name, Process, ProcessKey, Thread, Tid};

/// When this many rows have exited, they are folded into one for each name, parent and cgroup.
const MAX_EXITED: usize = 50_000;

#[derive(Default)]
pub struct Totals {
    /// All but the rows.
    rest: Option<Interval>,
    /// A process that changes its name or its cgroup has a row for each, when rows are grouped by that.
    processes: HashMap<(ProcessKey, Option<Name>), Process>,
    threads: HashMap<(ProcessKey, Tid, u64), Thread>,
    exited: usize,
    folds: Folds,
}

impl Totals {
    pub fn add(&mut self, mut interval: Interval, by: By) {
        let is_late = self
            .rest
            .as_ref()
            .is_some_and(|rest| interval.end < rest.end);
        for process in mem::take(&mut interval.processes) {
            let group = match by {
                By::Comm => Some(process.comm.clone()),
                By::Cgroup => process.cgroup.clone(),
                By::Process | By::Thread => None,
            };
            self.exited += usize::from(process.exited);
            add_row(
                &mut self.processes,
                (process.key, group),
                process,
                is_late,
                Process::extend,
            );
        }
        for thread in mem::take(&mut interval.threads) {
            self.exited += usize::from(thread.exited());
            let key = (thread.process, thread.tid, thread.start_us);
            add_row(&mut self.threads, key, thread, is_late, Thread::extend);
        }
        match &mut self.rest {
            Some(rest) => extend_in_order(rest, interval, is_late, Interval::extend),
            None => self.rest = Some(interval),
        }
        if self.exited > MAX_EXITED {
            self.fold();
        }
    }

    pub fn row_count(&self) -> usize {
        self.processes.len() + self.threads.len() + self.folds.len()
    }

    /// Whether some processes have lost their own rows.
    pub fn has_folded(&self) -> bool {
        self.folds.iter().next().is_some()
    }

    fn fold(&mut self) {
        let gone = self.processes.extract_if(|_, process| process.exited);
        let mut gone = Interval {
            processes: gone.map(|row| row.1).collect(),
            ..Interval::default()
        };
        self.folds.take_from(&mut gone, |_| true);
        self.threads.retain(|_, thread| !thread.exited());
        self.exited = 0;
    }

    pub fn finish(self) -> Interval {
        let mut total = self.rest.unwrap_or_default();
        total.processes = self
            .processes
            .into_values()
            .chain(self.folds.into_rows())
            .collect();
        total.processes.sort_by_key(|process| process.key);
        total.threads = self.threads.into_values().collect();
        total
            .threads
            .sort_by_key(|thread| (thread.process, thread.tid, thread.start_us));
        total
    }
}

fn add_row<K: Eq + Hash, T>(
    rows: &mut HashMap<K, T>,
    key: K,
    row: T,
    is_late: bool,
    extend: fn(&mut T, T),
) {
    match rows.entry(key) {
        Entry::Occupied(sum) => extend_in_order(sum.into_mut(), row, is_late, extend),
        Entry::Vacant(place) => drop(place.insert(row)),
    }
}

/// Names and states are the latest ones, even if an earlier part `is_late` in coming.
fn extend_in_order<T>(sum: &mut T, mut part: T, is_late: bool, extend: fn(&mut T, T)) {
    if is_late {
        mem::swap(sum, &mut part);
    }
    extend(sum, part);
}
