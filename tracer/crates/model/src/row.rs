//! Rows: processes, threads and groups.

use std::sync::Arc;

use tracer_common::State;

use super::{
    By, Cgroup, Exit, Family, FamilyKey, Field, Figures, Name, Pid, PodName, Quota, Relation,
    Shortage, Tid,
};

/// What tells a process from a later one with its pid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey {
    pub pid: Pid,
    /// Since boot.
    pub start_us: u64,
    /// Tells hosts and their boots apart, where a source has several. Otherwise it is 0.
    pub boot: u32,
}

/// The sum of a process's threads, the dead ones included.
#[derive(Clone, Debug, Default)]
pub struct Process {
    pub key: ProcessKey,
    pub ppid: Pid,
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    pub exited: bool,
    /// Only if it has exited, and the source can tell how.
    pub exit: Option<Box<Exit>>,
    /// Whether it descends from `--tree`'s process or from CMD. Only the source can tell.
    pub in_tree: bool,
    /// Whether it still runs the program that forked it. Only the live source can tell.
    pub is_forked: Option<bool>,
    pub family: Option<Family>,
    /// The quota that throttled it, if one did and its value could be read.
    pub quota: Option<Arc<Quota>>,
    pub shortage: Option<Box<Shortage>>,
    /// Threads alive at any time in the interval.
    pub thread_count: u64,
    /// Those of them that were born in it.
    pub threads_started: u64,
    /// How many more processes the row stands for: it is a fold of several that exited.
    pub others: u64,
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
    pub figures: Figures,
}

impl Process {
    /// The name of any tracer's own workers.
    pub const WORKER: &str = "tracer-worker";
    /// A process that ends younger than this is short-lived.
    pub const SHORT_LIFE_NS: u64 = 1_000_000_000;

    /// Whether it began within the interval.
    pub fn is_new(&self) -> bool {
        self.threads_started == self.thread_count
    }

    /// How much of the interval it lived, going by its average thread.
    pub fn lived_ns(&self) -> u64 {
        self.figures.or_zero(Field::Alive) / self.thread_count.max(1)
    }

    /// Whether it came and went within the interval, with threads that lived under a second.
    pub fn is_short_lived(&self) -> bool {
        self.exited && self.is_new() && self.lived_ns() < Self::SHORT_LIFE_NS
    }

    pub fn pod(&self) -> Option<&PodName> {
        self.cgroup.as_ref()?.pod.as_ref()
    }

    pub fn family_key(&self) -> FamilyKey {
        FamilyKey::new(self.key.pid, &self.comm, &self.cgroup, &self.family)
    }

    /// The key of its group, for a `by` that has groups.
    pub fn group_key(&self, by: By) -> Option<Name> {
        matches!(by, By::Comm | By::Cgroup).then(|| by.key(&self.comm, self.cgroup.as_ref()))
    }

    /// Adds the same process's row from a later interval.
    pub fn extend(&mut self, later: Self) {
        self.figures.extend(&later.figures);
        Shortage::add(&mut self.shortage, &later.shortage);
        let thread_count = self.thread_count.saturating_add(later.threads_started);
        // A young process may be taken for short-lived, and then live on.
        let family = (self.family.take()).filter(|family| family.relation != Relation::ShortLived);
        *self = Self {
            family: later.family.or(family),
            quota: later.quota.or(self.quota.take()),
            shortage: self.shortage.take(),
            thread_count: thread_count.max(later.thread_count),
            threads_started: self.threads_started.saturating_add(later.threads_started),
            others: self.others.max(later.others),
            figures: std::mem::take(&mut self.figures),
            ..later
        };
    }
}

/// What a thread is doing at the end of an interval.
#[derive(Clone, Copy, Debug)]
pub struct ThreadState {
    pub state: State,
    /// For how long, however many intervals that is.
    pub ns: u64,
    /// Whether the state began before the tracing did, so that `ns` is an estimate.
    pub is_estimate: bool,
}

impl ThreadState {
    pub fn word(self) -> &'static str {
        let field = Field::STATES.get(self.state.index());
        field.map_or("exited", |field| field.word())
    }
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub tid: Tid,
    pub process: ProcessKey,
    pub start_us: u64,
    pub comm: Name,
    pub state: ThreadState,
    pub figures: Figures,
}

impl Thread {
    pub fn exited(&self) -> bool {
        self.state.state == State::DEAD
    }

    /// Adds the same thread's row from a later interval.
    pub fn extend(&mut self, later: Self) {
        self.figures.extend(&later.figures);
        (self.comm, self.state) = (later.comm, later.state);
    }
}

/// The sum of the processes that share a name or a cgroup.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub key: Name,
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
    pub process_count: u64,
    pub thread_count: u64,
    /// These two are only for a cgroup.
    pub pod: Option<PodName>,
    pub quota: Option<Arc<Quota>>,
    pub shortage: Option<Box<Shortage>>,
    pub figures: Figures,
}

impl Group {
    /// Adds the same group's row from a later interval. Nothing tells which members the two share.
    pub fn extend(&mut self, later: Self) {
        self.process_count = self.process_count.max(later.process_count);
        self.thread_count = self.thread_count.max(later.thread_count);
        self.pod = later.pod.or(self.pod.take());
        self.quota = later.quota.or(self.quota.take());
        Shortage::add(&mut self.shortage, &later.shortage);
        self.figures.extend(&later.figures);
    }

    /// Its cgroup, if that is what it was grouped by.
    pub fn cgroup(&self, by: Option<By>) -> Option<Cgroup> {
        (by == Some(By::Cgroup)).then(|| Cgroup {
            path: self.key.clone(),
            pod: self.pod.clone(),
        })
    }

    /// What people know it by.
    pub fn name(&self) -> &Name {
        self.pod.as_ref().map_or(&self.key, PodName::whole)
    }

    /// Adds a row that stands for `count` processes.
    pub fn add(&mut self, process: &Process, count: u64, by: By) {
        self.process_count += count + process.others;
        self.thread_count += process.thread_count;
        if by == By::Cgroup {
            self.pod = process.pod().cloned().or(self.pod.take());
            self.quota = process.quota.clone().or(self.quota.take());
        }
        Shortage::add(&mut self.shortage, &process.shortage);
        self.figures.add_grouped(&process.figures, by);
    }
}
