//! What the loader and the eBPF program share, besides the ledgers.

use bytemuck::{Pod, Zeroable};

use crate::event_log::LogShape;
use crate::layout::Layout;
use crate::memory::{Io, ReclaimClock};
use crate::stacks::capture;
use crate::watchdog::Credit;
use crate::{CpuLedger, Ledger, Usage, Window};

/// Stands for a field that the running kernel doesn't have.
pub const ABSENT: u32 = u32::MAX;
/// Stands for a thread that has no slot.
pub const NO_SLOT: u32 = u32::MAX;

/// How many events can be read at each switch.
pub const MAX_COUNTERS: usize = 12;

/// What the hooks keep besides the ledgers. Blame and counters can be added to any mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Mode(pub u32);

impl Mode {
    /// `run` and `top`: nothing more, but for the stacks of `run --profile`.
    pub const LEDGER: Self = Self(0);
    /// `profile` and `offcpu`: sampled stacks, and the spans of time that they stand for.
    pub const PROFILE: Self = Self(1);
    /// `why`: an event log that is read whole, and stacks.
    pub const WHY: Self = Self(2);
    /// `run --slow`: an event log that is read only when a watchdog asks, and far fewer stacks.
    pub const SLOW: Self = Self(3);

    #[inline(always)]
    pub fn has_log(self) -> bool {
        self.0 >= Self::WHY.0
    }
}

/// Settings that are frozen at load, so that the verifier removes the code for what is off.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    pub layout: Layout,
    pub mode: Mode,
    /// How many slots there are.
    pub slots: u32,
    /// The doorbell rings once in this many deaths. A power of two.
    pub deaths_per_ring: u32,
    /// Whether cold paths write to `aya-log`.
    pub verbose: u32,
    /// How many events are read at each switch.
    pub counters: u32,
    /// Whether `bpf_perf_event_read_value` may be used. Some kernels refuse it.
    pub counters_have_times: u32,
    pub blame: u32,
    /// Whether this architecture keeps stores in order by itself, as x86 does.
    pub orders_stores: u32,
    /// What a profile captures, as bits of `stacks::capture`, and the longest span that it leaves out.
    pub stacks: u32,
    pub shortest_span_us: u32,
    /// The event log's [`LogShape`]. With no log, the first is 0.
    pub log_records: u32,
    pub log_cpus: u32,
    pub spare_log_records: u32,
    /// The size of the ring of samples: a power of two, or 0.
    pub sample_bytes: u32,
    /// The threshold of `run --slow`, or 0.
    pub slow_us: u32,
    /// Whether that and stacks are for every thread, and not only for marked ones.
    pub watches_all: u32,
    /// How many connections there is room for, or 0 if requests are not timed.
    pub connections: u32,
    /// How many pairs of hints lead to them: a power of two.
    pub connection_hints: u32,
    /// The kernel's tick, in which TCP keeps some of its times.
    pub jiffy_ns: u32,
}

impl Config {
    /// Whether it is meant to stay on, and takes stacks.
    pub fn is_standing(&self) -> bool {
        self.mode == Mode::SLOW || self.stacks & capture::STANDING != 0
    }

    pub fn log_shape(&self) -> LogShape {
        LogShape {
            records: self.log_records,
            cpus: self.log_cpus,
            spare_records: self.spare_log_records,
        }
    }
}

/// The operands of instructions that the loader fills in.
pub mod placeholder {
    /// This plus a field's offset in [`Config`](super::Config) stands for that field.
    pub const SETTING: u32 = 0x5e77_0000;
    /// A call of this stands for one of `bpf_rdonly_cast`.
    pub const CAST: u32 = 0x5e78_0000;
}

/// The one mapped element through which the reader steers the hooks, and they report trouble.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Control {
    /// Every hook is off while `end_ns` is 0.
    pub window: Window,
    /// The reader's pid namespace, and its depth.
    pub pid_namespace: u64,
    pub pid_level: u64,
    /// `find_off_cpu` passes over threads that left their CPUs after this.
    pub find_until_ns: u64,
    /// Its low bit picks the half of each service's totals that the hooks add to.
    pub requests_epoch: u64,
    /// Keeps what every hook reads off the cache line that births and deaths write.
    _padding: [u64; 2],
    /// How many slot ids were asked for that no thread had used before.
    pub fresh_slots: u64,
    pub deaths: u64,
    /// How many stacks have been sampled.
    pub samples: u64,
    pub losses: Losses,
    /// Busy time since the last cut that no ledger has booked, because a switch was missed.
    pub unseen_run_ns: u64,
    /// The result of the last program that the reader ran.
    pub answer: [u64; 2],
    pub credit: Credit,
    /// When it changes, the names of objects are sent again.
    pub names_epoch: u64,
    /// As `fresh_slots`, for connections.
    pub fresh_connections: u64,
    /// How many open requests a sweep could put down to no process.
    pub sought_listeners: u64,
}

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Losses {
    /// Threads that were born when no slot was free.
    pub refused_births: u64,
    /// Living threads that a task scan could find no slot for.
    pub refused_living: u64,
    /// Threads whose last switch was never delivered.
    pub exits: u64,
    pub transitions: u64,
    /// Stacks that the ring had no room for.
    pub samples: u64,
    /// Switches whose call site the map had no room for.
    pub sites: u64,
    /// Those of `samples` that were requests to disks.
    pub requests: u64,
    /// Requests to servers whose connection or service had no slot.
    pub socket_requests: u64,
}

/// The half of a slot that the hot path doesn't touch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ColdSlot {
    /// One of [`status`]'s values. It is written last, and only the reader frees a slot.
    pub status: u64,
    pub identity: Identity,
    pub wait_context: WaitContext,
    pub ending: Ending,
    pub saved_at_ns: u64,
    /// The ledger as of `saved_at_ns`. See [`crate::snapshot`].
    pub saved: Ledger,
}

/// How a thread ended. It holds once the slot's status is [`status::DEAD`].
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Ending {
    /// As `wait` gives it. When a process ends, each thread that is left has the process's.
    pub status: u16,
    /// Not 0 if the OOM killer chose its process.
    pub is_oom_victim: u16,
    /// The most that its process ever had resident, if this was its last thread. It is 0 if that is not known.
    /// While the thread lives, it is the peak from before its process's last exec.
    pub peak_pages: u32,
    /// On the boot clock.
    pub time_ns: u64,
}

/// What a thread is in the middle of. Only that thread writes it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WaitContext {
    pub reclaim: ReclaimClock,
    /// How often it has brought back a part of a file that had just been evicted. The reader looks only at this.
    pub returns: u64,
    /// With the event log: the file of its last fault on one, and how many faults it had had before.
    pub file: u64,
    pub faults: u64,
    /// With the event log: the kernel lock that it waits for, or 0.
    pub lock: u64,
}

/// Values of [`ColdSlot::status`].
pub mod status {
    pub const FREE: u64 = 0;
    pub const LIVE: u64 = 1;
    pub const DEAD: u64 = 2;
}

/// Who a thread is. Ids are those of the reader's pid namespace, and 0 outside it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Identity {
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    /// One of [`mark`]'s values.
    pub mark: u32,
    /// Not 0 if the process has not called exec since it was forked.
    pub is_forked: u32,
    /// One more than the slot of the thread that was seen to make this one, or 0. Only with the event log.
    pub creator: u32,
    pub comm: [u8; 16],
    pub cgroup: u64,
    /// Its key, if the memory controller is in another hierarchy than `cgroup`. Otherwise 0.
    pub memory_cgroup: u64,
    /// When the thread and its process started, on the boot clock.
    pub start_ns: u64,
    pub process_start_ns: u64,
    /// When the ledger was opened, and the kernel's totals then.
    pub opened_ns: u64,
    pub opened_usage: Usage,
    pub opened_io: Io,
}

impl Identity {
    /// Whether its stacks are wanted.
    #[inline(always)]
    pub fn is_watched(&self, watches_all: bool) -> bool {
        let is_marked = matches!(self.mark, mark::MEMBER | mark::WATCHED | mark::INVOLVED);
        self.tid != 0 && (is_marked || (watches_all && self.mark != mark::WORKER))
    }
}

/// Values of [`Identity::mark`], which a thread takes from its creator.
pub mod mark {
    pub const NONE: u32 = 0;
    /// In the selected tree.
    pub const MEMBER: u32 = 1;
    /// One of tracer's threads. It is not in the tree, but the processes that it starts are.
    pub const LAUNCHER: u32 = 2;
    /// Not in the tree, but `offcpu` samples it, and the threads that it starts.
    pub const WATCHED: u32 = 3;
    /// Not selected, but a marked thread has waited for it, so `why` samples it and all that it starts.
    pub const INVOLVED: u32 = 4;
    /// Any other of tracer's threads. The processes that it starts are workers.
    pub const TRACER: u32 = 5;
    /// It reads stacks for tracer, so a sample of it would bring more.
    pub const WORKER: u32 = 6;
}

/// One CPU's element. Its size keeps neighbours off each other's cache lines.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CpuSlot {
    pub ledger: CpuLedger,
    /// How many records this CPU has written to the event log, and above `event_log::UNFINISHED` how many of them it is still filling.
    pub logged: u64,
    pub context: WakeContext,
    pub saved_at_ns: u64,
    /// The ledger as of `saved_at_ns`. See [`crate::snapshot`].
    pub saved: CpuLedger,
    _padding: [u64; 11],
}

/// What a CPU is in the middle of, which tells who is behind a wakeup that it makes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct WakeContext {
    /// The `struct sock` that something is being delivered to, or 0.
    pub socket: u64,
    /// Tells the system call that the current thread was in then from its later ones.
    pub socket_call: u64,
    /// Whether that delivery is of data.
    pub has_data: u16,
    /// Whether a timer's function is running.
    pub in_timer: u16,
    /// Whether an interrupt's handler is, and a softirq's. Only where `preempt_count` can't be found.
    pub in_irq: u16,
    pub in_softirq: u16,
}

const _: () = assert!(size_of::<CpuSlot>() == 256);

/// The kernel's `struct bpf_perf_event_value`, or a sum of its growth.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct CounterReading {
    pub raw: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

/// Each hierarchy numbers its own cgroups. The key of one in the memory controller's is its id with this bit.
pub const MEMORY_HIERARCHY: u64 = 1 << 63;

/// One step of a cgroup's path, kept by cgroup id so that it outlives the cgroup.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CgroupName {
    /// Written last: 0 while the rest is being filled in.
    pub ready: u64,
    /// The parent's id, or 0 for the root.
    pub parent: u64,
    pub name: [u8; 256],
}
