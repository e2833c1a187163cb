//! What the loader and the eBPF program share, besides the ledgers.

use bytemuck::{Pod, Zeroable};

use crate::memory::{Io, ReclaimClock};
use crate::vigil::Credit;
use crate::{CpuLedger, Ledger, Usage, Window};

/// Stands for a field that the running kernel doesn't have.
pub const ABSENT: u32 = u32::MAX;
/// Stands for a thread that has no slot.
pub const NO_SLOT: u32 = u32::MAX;

/// How many events can be read at each switch.
pub const MAX_COUNTERS: usize = 12;

/// Settings that are frozen at load, so that the verifier removes the code for what is off.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Config {
    pub layout: Layout,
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
    /// How many records each CPU's ring in the event log has: a power of two, or 0 for no log.
    pub log_records: u32,
    /// The threshold of `run --slow`, or 0.
    pub slow_us: u32,
    /// Whether that and stacks are for every thread, and not only for marked ones.
    pub watches_all: u32,
}

/// The operands of instructions that the loader fills in.
pub mod placeholder {
    /// This plus a field's offset in [`Config`](super::Config) stands for that field.
    pub const SETTING: u32 = 0x5e77_0000;
    /// A call of this stands for one of `bpf_rdonly_cast`.
    pub const CAST: u32 = 0x5e78_0000;
}

/// One bit of a kernel structure.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Bit {
    pub offset: u32,
    pub mask: u32,
}

/// Byte offsets and constants of the running kernel, from its BTF. A name starts with its structure.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub task_state: u32,
    pub task_on_cpu: u32,
    pub task_cpu: u32,
    pub task_pid: u32,
    pub task_comm: u32,
    pub task_nvcsw: u32,
    pub task_nivcsw: u32,
    pub task_sum_exec_runtime: u32,
    pub task_exec_start: u32,
    pub task_nr_migrations: u32,
    pub task_start_boottime: u32,
    pub task_group_leader: u32,
    pub task_real_parent: u32,
    pub task_thread_pid: u32,
    pub task_cgroups: u32,
    pub task_cfs_rq: u32,
    pub task_in_iowait: Bit,
    pub task_frozen: Bit,
    /// Where a kernel lacks this or the counts of bytes, another field stands in, which spares each switch a test.
    pub task_in_memstall: Bit,
    pub task_min_flt: u32,
    pub task_maj_flt: u32,
    pub task_read_bytes: u32,
    pub task_write_bytes: u32,
    /// The kernel lock that a task waits for, and where each kind keeps its owner.
    pub task_blocker: u32,
    pub mutex_owner: u32,
    pub rwsem_owner: u32,
    pub task_flags: u32,
    pub task_pending_signals: u32,
    /// The kernel stack, and where in it the user registers are. Only old kernels can't measure that.
    pub task_stack: u32,
    pub stack_pt_regs: u32,
    /// Set while a task makes 32-bit system calls, which have other numbers.
    pub task_is_compat: Bit,
    pub pt_regs_system_call: u32,
    pub pt_regs_first_argument: u32,
    pub pt_regs_second_argument: u32,
    pub pt_regs_third_argument: u32,
    pub pt_regs_ip: u32,
    pub pt_regs_sp: u32,
    /// The user's TLS register: `fsbase` or `tp_value`.
    pub task_thread_pointer: u32,
    pub task_mm: u32,
    pub mm_start_stack: u32,
    pub mm_start_code: u32,
    /// arm64 keeps `preempt_count` in the task. x86 keeps it per CPU, this far (signed) from the run queue.
    pub task_preempt_count: u32,
    pub rq_to_preempt_count: u32,

    pub pid_level: u32,
    pub pid_numbers: u32,
    pub upid_ns: u32,
    pub upid_size: u32,

    pub css_set_dfl_cgrp: u32,
    /// `subsys[cpu_cgrp_id]`, when the cpu controller is on cgroup v1.
    pub css_set_cpu: u32,
    pub css_cgroup: u32,
    pub cgroup_parent: u32,
    pub cgroup_kn: u32,
    pub kernfs_node_id: u32,
    pub kernfs_node_name: u32,

    pub cfs_rq_rq: u32,
    pub cfs_rq_throttle_count: u32,
    /// The sum of the throttles that have ended.
    pub cfs_rq_throttled_total: u32,
    /// When the present throttle began.
    pub cfs_rq_throttled_since: u32,
    /// The clock that those two are on, and what must be taken off it.
    pub rq_throttle_clock: u32,
    pub rq_throttle_clock_lost: u32,
    pub rq_clock_task: u32,
    pub rq_cpu: u32,

    /// Whether `sched_switch` has the `prev_state` argument.
    pub switch_has_prev_state: u32,
    /// `CPUHP_TEARDOWN_CPU`: the hotplug step that stops a CPU.
    pub cpuhp_teardown: u32,

    /// The BTF id of `bpf_rdonly_cast`, or 0, and that of any structure that starts with a 64-bit number.
    pub cast_function: u32,
    pub cast_type: u32,
    pub pt_regs_type: u32,

    pub files: FileLayout,
    pub sockets: SocketLayout,
    pub block: BlockLayout,
}

/// The way from a descriptor or a mapping to a path.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FileLayout {
    pub task_files: u32,
    pub files_table: u32,
    pub table_size: u32,
    pub table_files: u32,
    pub file_inode: u32,
    pub file_dentry: u32,
    pub file_vfsmount: u32,
    pub file_private_data: u32,
    pub inode_mode: u32,
    pub inode_number: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_name_hash: u32,
    pub mount_vfsmount: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub vfsmount_root: u32,
    pub page_mapping: u32,
    /// The root of the tree of a file's mapped areas, and where an area has its node.
    pub mapping_areas: u32,
    pub area_node: u32,
    pub area_file: u32,
}

/// A kernel may have no block layer.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BlockLayout {
    pub inode_super_block: u32,
    pub super_block_device: u32,
    pub device_disk: u32,
    pub disk_name: u32,
    /// From 5.15 a request's queue has its disk. Before, it had that itself.
    pub request_queue: u32,
    pub queue_disk: u32,
    pub request_disk: u32,
    pub request_flags: u32,
    pub request_bytes: u32,
    pub request_bio: u32,
    /// Absent too if the io controller or the cpu controller is on cgroup v1, since ids are per hierarchy.
    pub bio_group: u32,
    pub group_css: u32,
    pub has_queue_argument: u32,
}

/// An address is IPv4's, and then IPv6's.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SocketLayout {
    pub socket_sock: u32,
    pub sock_family: u32,
    pub sock_protocol: u32,
    pub sock_state: u32,
    pub sock_backlog: u32,
    pub sock_port: u32,
    pub sock_peer_port: u32,
    pub sock_address: u32,
    pub sock_peer_address: u32,
    pub sock_address6: u32,
    pub sock_peer_address6: u32,
    pub tcp_sent_us: u32,
    pub tcp_sent_jiffies: u32,
    pub tcp_received_jiffies: u32,
    pub tcp_segments_out: u32,
    pub tcp_segments_in: u32,
    pub unix_peer: u32,
    pub unix_address: u32,
    pub unix_address_length: u32,
    pub unix_address_name: u32,
    /// Whether the kernel has the tracepoint `sk_data_ready`.
    pub has_data_ready: u32,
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
    /// Keeps what every hook reads off the cache line that births and deaths write.
    _padding: [u64; 3],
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
}

/// Counts that only grow.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Losses {
    /// Threads that were born when no slot was free.
    pub refused_births: u64,
    /// Living threads that a census could find no slot for.
    pub refused_living: u64,
    /// Threads whose last switch was never delivered.
    pub exits: u64,
    pub transitions: u64,
    /// Stacks that the ring had no room for.
    pub samples: u64,
    /// Switches whose call site the map had no room for.
    pub sites: u64,
}

/// The half of a slot that the hot path doesn't touch.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ColdSlot {
    /// One of [`status`]'s values. It is written last, and only the reader frees a slot.
    pub status: u64,
    pub identity: Identity,
    pub errand: Errand,
    pub saved_at_ns: u64,
    /// The ledger as of `saved_at_ns`. See [`crate::snapshot`].
    pub saved: Ledger,
}

/// What a thread is in the middle of. Only that thread writes it, and the reader never looks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Errand {
    pub reclaim: ReclaimClock,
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
        let is_marked = self.mark != mark::NONE && self.mark != mark::LAUNCHER;
        self.tid != 0 && (is_marked || watches_all)
    }
}

/// Values of [`Identity::mark`], which a thread takes from its creator.
pub mod mark {
    pub const NONE: u32 = 0;
    /// In the selected tree.
    pub const MEMBER: u32 = 1;
    /// Not in the tree, but the processes that it starts are.
    pub const LAUNCHER: u32 = 2;
    /// Not in the tree, but `offcpu` samples it, and the threads that it starts.
    pub const WATCHED: u32 = 3;
    /// Not selected, but a marked thread has waited for it, so `why` samples it and all that it starts.
    pub const INVOLVED: u32 = 4;
}

/// One CPU's element. Its size keeps neighbours off each other's cache lines.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CpuSlot {
    pub ledger: CpuLedger,
    /// How many records this CPU has written to the event log.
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
