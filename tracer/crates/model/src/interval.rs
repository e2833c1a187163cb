//! One interval of the ledger, or the sum of several.

use std::mem;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::slow::Slow;
use super::{
    By, Counters, Death, Fate, Figures, Group, Health, Name, Process, Profile, Sampled, Service,
    Thread,
};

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
    /// Missing if the kernel had no PSI, and in a sum over several hosts.
    pub pressure: Option<Pressure>,
    /// What dumps that were written with `--by comm` or `--by cgroup` have in place of processes.
    pub groups: Vec<Group>,
    /// Which of the two, if any dump was.
    pub grouped: Option<By>,
    /// Whether each process's `family` has been worked out.
    pub has_families: bool,
    /// Missing when the source is not a run of tracer.
    pub own_cost: Option<OwnCost>,
    pub health: Health,
    /// Only with `--requests`.
    pub services: Option<Vec<Service>>,
    /// The same, as their callers here saw them.
    pub calls: Option<Vec<Service>>,
    /// Only with `run --slow`.
    pub slow: Option<Box<Slow>>,
    /// Only with `run --profile`.
    pub profile: Option<Box<Sampled>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cpu {
    pub cpu: u32,
    pub busy_ns: u64,
    pub idle_ns: u64,
    pub offline_ns: u64,
    pub switches: u64,
    pub detours: Option<Detours>,
}

/// Time that a CPU spent outside threads, by the kernel's count. It is part of the busy or the idle time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Detours {
    pub irq_ns: u64,
    pub softirq_ns: u64,
    pub steal_ns: u64,
}

impl Detours {
    pub const NAMES: [&str; 3] = ["irq_ns", "softirq_ns", "steal_ns"];
}

/// For how long some thread on the host waited for each.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    pub cpu_ns: u64,
    pub memory_ns: u64,
    pub io_ns: u64,
}

impl Pressure {
    pub fn sum(a: Option<Self>, b: Option<Self>) -> Option<Self> {
        a.zip(b).map(|(a, b)| Self {
            cpu_ns: a.cpu_ns.saturating_add(b.cpu_ns),
            memory_ns: a.memory_ns.saturating_add(b.memory_ns),
            io_ns: a.io_ns.saturating_add(b.io_ns),
        })
    }
}

impl Cpu {
    pub fn add(&mut self, other: Self) {
        self.busy_ns = self.busy_ns.saturating_add(other.busy_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
        self.offline_ns = self.offline_ns.saturating_add(other.offline_ns);
        self.switches = self.switches.saturating_add(other.switches);
        self.detours = self.detours.zip(other.detours).map(|(a, b)| Detours {
            irq_ns: a.irq_ns.saturating_add(b.irq_ns),
            softirq_ns: a.softirq_ns.saturating_add(b.softirq_ns),
            steal_ns: a.steal_ns.saturating_add(b.steal_ns),
        });
    }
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
    /// The lists of services and of calls, if it has them.
    pub fn sockets_mut(&mut self) -> impl Iterator<Item = &mut Vec<Service>> {
        self.services.iter_mut().chain(&mut self.calls)
    }

    pub fn take_rows(&mut self) -> (Vec<Process>, Vec<Thread>, Vec<Group>) {
        (
            mem::take(&mut self.processes),
            mem::take(&mut self.threads),
            mem::take(&mut self.groups),
        )
    }

    /// Missing in a sum over several.
    pub fn host(&self) -> Option<Name> {
        Some(self.origin.host.clone()).filter(|it| !it.is_empty())
    }

    /// Its stacks of `run --profile`. See [`Sampled::profile`].
    pub fn sampled_profile(&self, with_user: bool, with_kernel: bool) -> Option<Profile> {
        let mut profile = Profile {
            host: self.host(),
            end: self.end,
            ..self.profile.as_ref()?.profile(with_user, with_kernel)
        };
        profile.health.lost.stacks = self.health.lost.stacks;
        Some(profile)
    }

    pub fn start(&self) -> Option<Timestamp> {
        let length = SignedDuration::from_nanos(self.length_ns.try_into().ok()?);
        self.end?.checked_sub(length).ok()
    }

    /// The figures of each process or group. Together they hold every thread's, once.
    pub fn figures(&self) -> impl Iterator<Item = &Figures> + Clone {
        let processes = self.processes.iter().map(|row| &row.figures);
        processes.chain(self.groups.iter().map(|row| &row.figures))
    }

    /// The processes that have ended, if it is known how. `others` are more rows, among which their parents may be.
    pub fn deaths(&self, others: &[Process]) -> Vec<Death> {
        let rows = &self.processes;
        let has_failed =
            |it: &&Process| it.exit.as_ref().is_some_and(|it| it.fate != Fate::SUCCESS);
        let mut parents =
            HashMap::from_iter(rows.iter().filter(has_failed).map(|it| (it.ppid, None)));
        if !parents.is_empty() {
            for row in rows.iter().chain(others) {
                parents.entry(row.key.pid).and_modify(|it| *it = Some(row));
            }
        }
        let death = |row: &Process| Death::of(row, parents.get(&row.ppid).copied().flatten());
        rows.iter()
            .filter(|it| it.exited)
            .filter_map(death)
            .collect()
    }

    pub fn has_rows(&self) -> bool {
        self.figures().next().is_some()
    }

    /// The figures of every process and thread.
    pub fn figures_mut(&mut self) -> impl Iterator<Item = &mut Figures> {
        let processes = self.processes.iter_mut().map(|row| &mut row.figures);
        processes.chain(self.threads.iter_mut().map(|row| &mut row.figures))
    }

    /// The sum of all CPUs.
    pub fn all_cpus(&self) -> Option<Cpu> {
        self.cpus.iter().copied().reduce(|mut sum, cpu| {
            sum.add(cpu);
            sum
        })
    }

    /// The share of the online CPUs' time that was busy, from 0 to 1.
    pub fn busy_share(&self) -> Option<f64> {
        let sum = |ns: fn(&Cpu) -> u64| self.cpus.iter().map(|cpu| ns(cpu) as f64).sum::<f64>();
        let (busy, idle) = (sum(|cpu| cpu.busy_ns), sum(|cpu| cpu.idle_ns));
        (busy + idle > 0.0).then(|| busy / (busy + idle))
    }
}
