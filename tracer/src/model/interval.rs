//! One interval of the ledger, and the sum of several.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use jiff::{SignedDuration, Timestamp};

use super::count::add_counters;
use super::{By, Counters, Figures, Health, Name, Process, Thread};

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
    /// The host of each of `cpus`, in a sum over several hosts. Otherwise it is empty.
    pub cpu_hosts: Vec<Name>,
    /// Set when a dump had only groups. Each of `processes` is then one of those.
    pub grouped: Option<By>,
    /// Whether each process's `family` has been worked out.
    pub has_families: bool,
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
    pub counters: Counters,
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
                cpu.offline_ns = cpu.offline_ns.saturating_add(self.length_ns);
            }
        }
        merge(
            &mut self.cpus,
            cpus,
            |cpu| cpu.cpu,
            |cpu, later| {
                cpu.busy_ns = cpu.busy_ns.saturating_add(later.busy_ns);
                cpu.idle_ns = cpu.idle_ns.saturating_add(later.idle_ns);
                cpu.offline_ns = cpu.offline_ns.saturating_add(later.offline_ns);
                cpu.switches = cpu.switches.saturating_add(later.switches);
            },
        );
        self.cpus.sort_by_key(|cpu| cpu.cpu);

        if let Some(later) = later.own_cost {
            let cost = self.own_cost.get_or_insert_default();
            cost.cpu_ns = cost.cpu_ns.saturating_add(later.cpu_ns);
            cost.rss_bytes = later.rss_bytes;
            cost.kernel_memory_bytes = later.kernel_memory_bytes;
            add_counters(&mut cost.counters, &later.counters);
        }
        self.health.add(later.health);
        self.end = later.end;
        self.length_ns = self.length_ns.saturating_add(later.length_ns);
    }

    pub fn start(&self) -> Option<Timestamp> {
        let length = SignedDuration::from_nanos(self.length_ns.try_into().ok()?);
        self.end?.checked_sub(length).ok()
    }

    /// The figures of every process and thread.
    pub fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figures> {
        let processes = self.processes.iter_mut().map(|row| &mut row.figures);
        processes.chain(self.threads.iter_mut().map(|row| &mut row.figures))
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
