//! The file format. Fields may be added, but never renamed, removed or given another meaning.

use std::collections::{BTreeMap, HashMap};

use schemars::JsonSchema;
use serde::Serialize;

use super::family::Family;
use super::figures::{Count, Figures, counters};
use super::report::Conclusions;
use crate::model::{self, By, Interval};

/// One interval of tracer's ledger. Times are nanoseconds, and cover this interval alone.
/// A figure that could not be measured is null, with its reason in `health.unavailable`.
#[derive(Serialize, JsonSchema)]
pub struct Dump<'a> {
    #[schemars(extend("const" = 1))]
    schema: u32,
    host: &'a str,
    boot_id: &'a str,
    /// With `seq`, it identifies the interval.
    run_id: &'a str,
    seq: u64,
    /// The interval's end, in UTC. Null for a perf.data file that has no wall clock.
    #[schemars(extend("format" = "date-time"))]
    time: Option<String>,
    interval_ns: u64,
    selection: Selection<'a>,
    /// Whether every process that has a `family` says so. If not, a reader works them out from `ppid`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    has_families: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<Vec<Process<'a>>>,
    /// In place of `processes`, with `--by comm` or `--by cgroup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Group<'a>>>,
    /// With `-L`, `-t` or `--by thread`.
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<Thread<'a>>>,
    cpus: Vec<Cpu<'a>>,
    #[serde(rename = "self")]
    own_cost: Option<OwnCost<'a>>,
    health: Health<'a>,
    /// Only in a report.
    #[serde(flatten)]
    pub conclusions: Option<Conclusions<'a>>,
}

/// The flags that chose and shaped the rows. Empty when every process has a row.
#[derive(Serialize, JsonSchema)]
struct Selection<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pids: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tids: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<u32>,
    /// Rows are those of a command that tracer started. Its command line is not stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    command: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cgroups: Vec<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<&'a str>,
    /// Processes and threads that only slept have no rows, and are in no group.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    skip_idle: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sort: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    top: Option<usize>,
}

/// The sum of a process's threads, the dead ones included.
#[derive(Serialize, JsonSchema)]
struct Process<'a> {
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    pid: u32,
    /// The parent when the process was first seen, or when it last called exec.
    ppid: u32,
    /// Since boot. With `boot_id` and `pid`, it identifies the process.
    start_us: u64,
    /// The leader's name, with invalid UTF-8 replaced.
    comm: &'a str,
    /// The leader's cgroup, in the hierarchy that has the cpu controller.
    cgroup: Option<&'a str>,
    #[serde(flatten)]
    placement: Placement<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<Family<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Quota<'a>>,
    exited: bool,
    /// Threads alive at any time in the interval.
    thread_count: u64,
    /// Those of them that were born in it.
    threads_started: u64,
    /// Only in a report of very many processes, where one row sums those that exited under one name.
    #[serde(skip_serializing_if = "Option::is_none")]
    process_count: Option<u64>,
    #[serde(flatten)]
    figures: Figures<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Thread<'a> {
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    tid: u32,
    pid: u32,
    start_us: u64,
    comm: &'a str,
    exited: bool,
    /// At the interval's end: run, runqueue, sleep, blocked, iowait, stopped, unknown or exited.
    state: &'a str,
    /// How long the thread has been in that state, however many intervals that is.
    state_ns: u64,
    /// The state began before the tracing did, so `state_ns` is an estimate.
    state_estimated: bool,
    #[serde(flatten)]
    figures: Figures<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Group<'a> {
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    /// A process name or a cgroup path.
    key: &'a str,
    #[serde(flatten)]
    placement: Placement<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    quota: Option<Quota<'a>>,
    process_count: u64,
    thread_count: u64,
    #[serde(flatten)]
    figures: Figures<'a>,
}

/// The CPU quota that throttled a row. It is left out if none did, or if its cgroup's files can't be read.
#[derive(Serialize, JsonSchema)]
pub struct Quota<'a> {
    /// Where it is set: the row's own cgroup, or one above it.
    cgroup: &'a str,
    /// The CPU time that is allowed in each period.
    quota_ns: u64,
    period_ns: u64,
}

/// What the cgroup's path says. Each is left out where it says nothing.
#[derive(Serialize, JsonSchema)]
struct Placement<'a> {
    /// The innermost systemd service or scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    unit: Option<&'a str>,
    /// The 64 hex digits that Docker, containerd, CRI-O or Podman gave.
    #[serde(skip_serializing_if = "Option::is_none")]
    container_id: Option<&'a str>,
    /// Kubernetes's, with dashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pod_uid: Option<String>,
}

/// The three times add up to `interval_ns`.
#[derive(Serialize, JsonSchema)]
struct Cpu<'a> {
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<&'a str>,
    cpu: u32,
    busy_ns: u64,
    idle_ns: u64,
    offline_ns: u64,
    switches: u64,
}

/// What the loader itself used. The hooks' time is in the rows of the threads that they ran in.
#[derive(Serialize, JsonSchema)]
struct OwnCost<'a> {
    cpu_ns: u64,
    rss_bytes: u64,
    kernel_memory_bytes: u64,
    counters: BTreeMap<&'a str, Option<Count>>,
}

#[derive(Serialize, JsonSchema)]
pub struct Health<'a> {
    /// Whether every count in `lost` is 0.
    complete: bool,
    lost: Lost,
    /// Later intervals that were merged into this one, because the output was not keeping up.
    merged_intervals: u64,
    /// The reason for each figure that is null.
    unavailable: &'a BTreeMap<String, String>,
}

#[derive(Serialize, JsonSchema)]
struct Lost {
    /// Threads that had no slot for some of the interval. Raise `--max-threads`.
    threads: u64,
    /// Those of them that were born in it. The others were counted in the interval before too.
    #[serde(skip_serializing_if = "is_zero")]
    new_threads: u64,
    /// Exits that the kernel didn't deliver, or whose rows a stuck output had no room for.
    exits: u64,
    /// Changes of state that the kernel didn't deliver. What they hid is in `unknown_ns`.
    transitions: u64,
    /// Times the kernel skipped a hook because it was already running.
    recursion_misses: u64,
    /// In a profile: stacks that were dropped, since they came faster than they were read.
    #[serde(skip_serializing_if = "is_zero")]
    stacks: u64,
    /// In a profile: switches that got no stack, since the map of call sites was full.
    #[serde(skip_serializing_if = "is_zero")]
    call_sites: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl<'a> Dump<'a> {
    pub fn new(
        interval: &'a Interval,
        groups: Option<&'a [model::Group]>,
        selection: &'a model::Selection,
    ) -> Self {
        let processes = || interval.processes.iter().map(Process::new).collect();
        let hosts: HashMap<_, _> = (interval.processes.iter())
            .filter_map(|p| Some((p.key, p.host.as_deref()?)))
            .collect();
        let thread = |row: &'a model::Thread| Thread::new(row, hosts.get(&row.process).copied());
        let threads = || interval.threads.iter().map(thread).collect();
        let group = |row| Group::new(row, selection.by);
        let cpu = |(at, cpu)| {
            Cpu::new(
                cpu,
                interval.cpu_hosts.get(at).map(|host: &model::Name| &**host),
            )
        };
        Self {
            schema: 1,
            host: &interval.origin.host,
            boot_id: &interval.origin.boot_id,
            run_id: &interval.origin.run_id,
            seq: interval.seq,
            time: interval.end.map(|end| format!("{end:.3}")),
            interval_ns: interval.length_ns,
            selection: Selection::new(selection),
            has_families: interval.has_families && groups.is_none(),
            processes: groups.is_none().then(processes),
            groups: groups.map(|groups| groups.iter().map(group).collect()),
            threads: selection.wants_threads().then(threads),
            cpus: interval.cpus.iter().enumerate().map(cpu).collect(),
            own_cost: interval.own_cost.as_ref().map(OwnCost::new),
            health: Health::new(&interval.health),
            conclusions: None,
        }
    }
}

impl<'a> Selection<'a> {
    fn new(selection: &'a model::Selection) -> Self {
        let path = |path: &'a String| if path.is_empty() { "/" } else { path.as_str() };
        Self {
            pids: selection.pids.iter().map(|pid| pid.0).collect(),
            tids: selection.tids.iter().map(|tid| tid.0).collect(),
            tree: selection.tree.map(|pid| pid.0),
            command: selection.command,
            cgroups: selection.cgroups.iter().map(path).collect(),
            comm: selection.comm.as_ref().map(|regex| regex.as_str()),
            skip_idle: selection.skip_idle,
            by: selection.by.map(By::word),
            sort: selection.sort.map(|key| key.word()),
            top: selection.top,
        }
    }
}

impl<'a> Process<'a> {
    fn new(process: &'a model::Process) -> Self {
        Self {
            host: process.host.as_deref(),
            pid: process.key.pid.0,
            ppid: process.ppid.0,
            start_us: process.key.start_us,
            comm: &process.comm,
            cgroup: process.cgroup.as_deref(),
            placement: Placement::new(process.cgroup.as_deref()),
            family: process.family.as_ref().map(Family::new),
            quota: process.quota.as_deref().map(Quota::new),
            exited: process.exited,
            thread_count: process.thread_count,
            threads_started: process.threads_started,
            process_count: (process.others > 0).then_some(process.others + 1),
            figures: Figures::new(&process.figures),
        }
    }
}

impl<'a> Thread<'a> {
    fn new(thread: &'a model::Thread, host: Option<&'a str>) -> Self {
        Self {
            host,
            tid: thread.tid.0,
            pid: thread.process.pid.0,
            start_us: thread.start_us,
            comm: &thread.comm,
            exited: thread.exited(),
            state: thread.state.word(),
            state_ns: thread.state.ns,
            state_estimated: thread.state.is_estimate,
            figures: Figures::new(&thread.figures),
        }
    }
}

impl<'a> Group<'a> {
    fn new(group: &'a model::Group, by: Option<By>) -> Self {
        Self {
            host: group.host.as_deref(),
            key: &group.key,
            placement: Placement::new((by == Some(By::Cgroup)).then_some(&group.key)),
            quota: group.quota.as_deref().map(Quota::new),
            process_count: group.process_count,
            thread_count: group.thread_count,
            figures: Figures::new(&group.figures),
        }
    }
}

impl<'a> Quota<'a> {
    pub fn new(quota: &'a model::Quota) -> Self {
        Self {
            cgroup: &quota.cgroup,
            quota_ns: quota.quota_ns,
            period_ns: quota.period_ns,
        }
    }
}

impl<'a> Placement<'a> {
    fn new(cgroup: Option<&'a str>) -> Self {
        let placement = model::Placement::of(cgroup);
        Self {
            unit: placement.unit,
            container_id: placement.container_id,
            pod_uid: placement.pod_uid,
        }
    }
}

impl<'a> Cpu<'a> {
    fn new(cpu: &model::Cpu, host: Option<&'a str>) -> Self {
        Self {
            host,
            cpu: cpu.cpu,
            busy_ns: cpu.busy_ns,
            idle_ns: cpu.idle_ns,
            offline_ns: cpu.offline_ns,
            switches: cpu.switches,
        }
    }
}

impl<'a> OwnCost<'a> {
    fn new(cost: &'a model::OwnCost) -> Self {
        Self {
            cpu_ns: cost.cpu_ns,
            rss_bytes: cost.rss_bytes,
            kernel_memory_bytes: cost.kernel_memory_bytes,
            counters: counters(&cost.counters),
        }
    }
}

impl<'a> Health<'a> {
    pub fn new(health: &'a model::Health) -> Self {
        Self {
            complete: health.is_complete(),
            lost: Lost {
                threads: health.lost.threads,
                new_threads: health.lost.new_threads,
                stacks: health.lost.stacks,
                call_sites: health.lost.call_sites,
                exits: health.lost.exits,
                transitions: health.lost.transitions,
                recursion_misses: health.lost.recursion_misses,
            },
            merged_intervals: health.merged_intervals,
            unavailable: &health.unavailable,
        }
    }
}
