//! One interval of the ledger, and the sum of several.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use jiff::Timestamp;

use super::{Health, Name, Process, Thread};

/// Which run of tracer an interval comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub host: Name,
    pub boot_id: Name,
    pub run_id: Name,
}

#[derive(Clone, Debug, Default)]
pub struct Interval {
    pub origin: Origin,
    pub seq: u64,
    /// Missing when the source is a recording with no wall clock.
    pub end: Option<Timestamp>,
    pub length_ns: u64,
    pub processes: Vec<Process>,
    /// Empty unless threads were asked for.
    pub threads: Vec<Thread>,
    pub cpus: Vec<Cpu>,
    /// Missing when the source is not a run of tracer.
    pub own_cost: Option<OwnCost>,
    pub health: Health,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    pub cpu: u32,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub offline_ns: u64,
    pub switches: u64,
}

/// What the loader itself used.
#[derive(Clone, Debug, Default)]
pub struct OwnCost {
    pub cpu_ns: u64,
    pub rss_bytes: u64,
    pub kernel_memory_bytes: u64,
    /// By event name. `None` is a counter that is unavailable.
    pub counters: Vec<(Name, Option<Count>)>,
}

/// A counter's growth, already scaled for multiplexing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl Count {
    /// Adds to a sum, which is missing only while all its parts are.
    pub fn accumulate(sum: &mut Option<Self>, part: Option<Self>) {
        if let Some(part) = part {
            let sum = sum.get_or_insert_default();
            sum.value = sum.value.saturating_add(part.value);
            sum.enabled_ns = sum.enabled_ns.saturating_add(part.enabled_ns);
            sum.running_ns = sum.running_ns.saturating_add(part.running_ns);
        }
    }
}

impl Interval {
    /// Makes this interval longer by the one that follows it.
    pub fn extend(&mut self, later: Self) {
        merge(
            &mut self.processes,
            later.processes,
            |p| p.key,
            Process::extend,
        );
        let thread_key = |thread: &Thread| (thread.tid, thread.start_us);
        merge(&mut self.threads, later.threads, thread_key, Thread::extend);

        // A CPU has no row until it is first seen online.
        let mut cpus = later.cpus;
        for cpu in &mut cpus {
            if self.cpus.binary_search_by_key(&cpu.cpu, |c| c.cpu).is_err() {
                cpu.offline_ns += self.length_ns;
            }
        }
        merge(
            &mut self.cpus,
            cpus,
            |cpu| cpu.cpu,
            |cpu, later| {
                cpu.busy_ns += later.busy_ns;
                cpu.idle_ns += later.idle_ns;
                cpu.offline_ns += later.offline_ns;
                cpu.switches += later.switches;
            },
        );
        self.cpus.sort_by_key(|cpu| cpu.cpu);

        if let Some(later) = later.own_cost {
            let cost = self.own_cost.get_or_insert_default();
            cost.cpu_ns += later.cpu_ns;
            cost.rss_bytes = later.rss_bytes;
            cost.kernel_memory_bytes = later.kernel_memory_bytes;
            merge(
                &mut cost.counters,
                later.counters,
                |c| c.0.clone(),
                |sum, part| {
                    Count::accumulate(&mut sum.1, part.1);
                },
            );
        }
        self.health.add(later.health);
        self.end = later.end;
        self.length_ns += later.length_ns;
    }

    /// The share of the online CPUs' time that was busy, from 0 to 1.
    pub fn busy_share(&self) -> Option<f64> {
        let sum = |ns: fn(&Cpu) -> u64| self.cpus.iter().map(|cpu| ns(cpu) as f64).sum::<f64>();
        let (busy, idle) = (sum(|cpu| cpu.busy_ns), sum(|cpu| cpu.idle_ns));
        (busy + idle > 0.0).then(|| busy / (busy + idle))
    }
}

fn merge<T, K: Eq + Hash>(
    rows: &mut Vec<T>,
    later: Vec<T>,
    key: impl Fn(&T) -> K,
    extend: impl Fn(&mut T, T),
) {
    let mut places: HashMap<K, usize> = rows.iter().map(&key).zip(0..).collect();
    for row in later {
        match places.entry(key(&row)) {
            Entry::Occupied(place) => extend(&mut rows[*place.get()], row),
            Entry::Vacant(place) => {
                place.insert(rows.len());
                rows.push(row);
            }
        }
    }
}
