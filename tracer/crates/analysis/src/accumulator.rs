//! The sum of one host's intervals. Adding one costs as much as its own rows, however many came before.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::mem;

use foldhash::HashMap;

use super::services::ServiceSums;
use super::{Folding, Summary};
use crate::model::slow::Slow;
use crate::model::{
    By, Cpu, Group, Interval, Name, Pressure, Process, ProcessKey, Sampled, Thread, Tid,
    add_counters,
};

#[derive(Default)]
pub struct Accumulator {
    sum: Summary,
    has_begun: bool,
    folding: Folding,
    /// How many rows have exited since the last were folded.
    exited: usize,
    by: By,
    processes: Places<(ProcessKey, Option<Name>)>,
    threads: Places<(ProcessKey, Tid, u64)>,
    groups: Places<Name>,
    services: ServiceSums,
    calls: ServiceSums,
}

impl Accumulator {
    pub fn new(folding: Folding) -> Self {
        Self {
            folding,
            ..Self::default()
        }
    }

    /// Gives a process that changes its name or its cgroup a row for each, if `by` is that.
    pub fn split_by(&mut self, by: By) {
        if mem::replace(&mut self.by, by) != by {
            self.processes.0.clear();
        }
    }

    /// Adds the interval that follows the others.
    pub fn add(&mut self, later: Interval) {
        self.insert(later, false);
    }

    /// Adds an interval's threads alone, while the total has fewer than `max`. The others count as lost.
    pub fn add_threads(&mut self, mut later: Interval, max: usize) {
        later.processes.clear();
        let mut room = max.saturating_sub(self.total().threads.len());
        if room < later.threads.len() {
            self.threads.index(&self.sum.total.threads, thread_key);
            let lost = &mut later.health.lost;
            later.threads.retain(|thread| {
                let is_known = self.threads.0.contains_key(&thread_key(thread));
                let is_kept = is_known || room > 0;
                room -= usize::from(is_kept && !is_known);
                lost.threads += u64::from(!is_kept);
                lost.new_threads += u64::from(!is_kept && thread.exited());
                is_kept
            });
        }
        self.add(later);
    }

    /// Adds an interval from any time. Names and states stay those of the one that ends last.
    pub fn add_unordered(&mut self, interval: Interval) {
        let is_earlier = interval.end < self.sum.total.end;
        self.insert(interval, is_earlier);
    }

    fn insert(&mut self, mut part: Interval, is_earlier: bool) {
        self.exited += part.processes.iter().filter(|row| row.exited).count();
        self.exited += part.threads.iter().filter(|row| row.exited()).count();
        let (total, by) = (&mut self.sum.total, self.by);
        let (mut services, mut calls) = (total.services.take(), total.calls.take());
        let span = (part.end, part.length_ns);
        (self.services).add(&mut services, part.services.take(), span, is_earlier);
        (self.calls).add(&mut calls, part.calls.take(), span, is_earlier);
        if mem::replace(&mut self.has_begun, true) {
            let process_key = |row: &Process| (row.key, row.group_key(by));
            let group_key = |row: &Group| row.key.clone();
            let (processes, threads, groups) = part.take_rows();
            self.processes.merge(
                &mut total.processes,
                processes,
                process_key,
                in_order(is_earlier, Process::extend),
            );
            self.threads.merge(
                &mut total.threads,
                threads,
                thread_key,
                in_order(is_earlier, Thread::extend),
            );
            self.groups.merge(
                &mut total.groups,
                groups,
                group_key,
                in_order(is_earlier, Group::extend),
            );

            let rows = total.take_rows();
            in_order(is_earlier, extend)(total, part);
            (total.processes, total.threads, total.groups) = rows;
        } else {
            *total = part;
        }
        (total.services, total.calls) = (services, calls);
        if self.sum.fold(self.folding, self.exited) {
            self.exited = 0;
            self.forget_places();
        }
    }

    pub fn summary(&self) -> &Summary {
        &self.sum
    }

    pub fn total(&self) -> &Interval {
        &self.sum.total
    }

    /// The total, of which rows may be taken out.
    pub fn total_mut(&mut self) -> &mut Interval {
        self.forget_places();
        self.services.forget_places();
        self.calls.forget_places();
        &mut self.sum.total
    }

    pub fn is_empty(&self) -> bool {
        !self.has_begun
    }

    pub fn row_count(&self) -> usize {
        let total = self.total();
        let rows = total.processes.len() + total.threads.len() + total.groups.len();
        let sockets = total.services.iter().chain(&total.calls).map(Vec::len);
        rows + self.sum.folds.len() + sockets.sum::<usize>()
    }

    /// The length of the intervals that were recorded with `--requests`.
    pub fn watched_ns(&self) -> u64 {
        self.services.watched_ns
    }

    /// The total, with a row for each fold.
    pub fn finish(self) -> Interval {
        let Summary { mut total, folds } = self.sum;
        total.processes.extend(folds.into_rows());
        total.slow.iter_mut().for_each(|slow| slow.tidy());
        total
    }

    fn forget_places(&mut self) {
        self.processes.0.clear();
        self.threads.0.clear();
        self.groups.0.clear();
    }
}

fn thread_key(row: &Thread) -> (ProcessKey, Tid, u64) {
    (row.process, row.tid, row.start_us)
}

/// Where each row is in a list. While it is empty, it has yet to be worked out.
struct Places<K>(HashMap<K, usize>);

impl<K> Default for Places<K> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K: Eq + Hash> Places<K> {
    fn index<T>(&mut self, sums: &[T], key: impl Fn(&T) -> K) {
        if self.0.is_empty() {
            self.0.extend(sums.iter().map(key).zip(0..));
        }
    }

    fn merge<T>(
        &mut self,
        sums: &mut Vec<T>,
        parts: Vec<T>,
        key: impl Fn(&T) -> K,
        extend: impl Fn(&mut T, T),
    ) {
        self.index(sums, &key);
        for part in parts {
            match self.0.entry(key(&part)) {
                Entry::Occupied(place) => extend(&mut sums[*place.get()], part),
                Entry::Vacant(place) => {
                    place.insert(sums.len());
                    sums.push(part);
                }
            }
        }
    }
}

/// Lets `extend`, which takes the later of two, take an earlier one.
fn in_order<T>(is_earlier: bool, extend: impl Fn(&mut T, T)) -> impl Fn(&mut T, T) {
    move |sum, mut part| {
        if is_earlier {
            mem::swap(sum, &mut part);
        }
        extend(sum, part);
    }
}

/// Adds all of an interval but its rows.
fn extend(total: &mut Interval, later: Interval) {
    for cpu in later.cpus {
        match total.cpus.binary_search_by_key(&cpu.cpu, |sum| sum.cpu) {
            Ok(at) => total.cpus[at].add(cpu),
            // A CPU has no row until it is first seen online.
            Err(at) => {
                let offline_ns = cpu.offline_ns.saturating_add(total.length_ns);
                total.cpus.insert(at, Cpu { offline_ns, ..cpu });
            }
        }
    }
    if let Some(later) = later.own_cost {
        let cost = total.own_cost.get_or_insert_default();
        cost.cpu_ns = cost.cpu_ns.saturating_add(later.cpu_ns);
        cost.rss_bytes = later.rss_bytes;
        cost.kernel_memory_bytes = later.kernel_memory_bytes;
        add_counters(&mut cost.counters, &later.counters);
    }
    total.pressure = Pressure::sum(total.pressure, later.pressure);
    total.health.add(later.health);
    Slow::sum(&mut total.slow, later.slow);
    Sampled::sum(&mut total.profile, later.profile);
    total.grouped = total.grouped.or(later.grouped);
    total.end = later.end;
    total.length_ns = total.length_ns.saturating_add(later.length_ns);
}
