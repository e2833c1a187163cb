//! Where the running kernel keeps what the hooks read.

use bytemuck::{Pod, Zeroable};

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
    pub task_tgid: u32,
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
    /// The register in which a runtime may keep its current task.
    pub pt_regs_task: u32,
    pub pt_regs_ip: u32,
    pub pt_regs_sp: u32,
    /// The user's TLS register: `fsbase` or `tp_value`.
    pub task_thread_pointer: u32,
    pub task_mm: u32,
    pub mm_start_stack: u32,
    pub mm_start_code: u32,
    /// The first of the counts of resident pages, and the size of each.
    pub mm_rss: u32,
    pub mm_rss_size: u32,
    pub task_exit_code: u32,
    pub task_signal: u32,
    pub signal_maxrss: u32,
    pub signal_oom_mm: u32,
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
    /// `subsys[memory_cgrp_id]`, when that controller or the cpu controller is on cgroup v1.
    pub css_set_memory: u32,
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
    pub inode_generation: u32,
    pub dentry_parent: u32,
    pub dentry_name: u32,
    pub dentry_name_hash: u32,
    pub mount_vfsmount: u32,
    pub mount_parent: u32,
    pub mount_point: u32,
    pub vfsmount_root: u32,
    pub page_mapping: u32,
    pub page_index: u32,
    /// Whether the kernel has the tracepoint `mm_filemap_fault`.
    pub has_fault_tracepoint: u32,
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
    pub socket_inode_number: u32,
    pub sock_type: u32,
    pub sock_socket: u32,
    pub sock_shutdown: u32,
    pub sock_net: u32,
    pub net_inode_number: u32,
    /// The queue of what has come: its head, its last buffer and its length.
    pub sock_queue: u32,
    pub sock_queue_last: u32,
    pub sock_queue_length: u32,
    pub sock_sent_memory: u32,
    pub buffer_length: u32,
    pub buffer_sock: u32,
    /// Sequence numbers, on the way out and then on the way in.
    pub tcp_written: u32,
    pub tcp_transmitted: u32,
    pub tcp_acked: u32,
    pub tcp_received: u32,
    pub tcp_consumed: u32,
    /// That of the segment that brought the last news of the peer's window.
    pub tcp_last_ack_at: u32,
    pub tcp_bytes_acked: u32,
    pub tcp_bytes_received: u32,
    /// The clock, as TCP last read it.
    pub tcp_clock: u32,
    pub tcp_retransmissions: u32,
    /// How many timeouts in a row there have been.
    pub tcp_timeouts: u32,
    pub tcp_out_of_order: u32,
    /// How many segments the peer has said that it had already.
    pub tcp_duplicates: u32,
    pub tcp_peers_window: u32,
    pub tcp_segment_size: u32,
    /// The lower of two bits: `TCP_NODELAY`, and then `TCP_CORK`.
    pub tcp_no_delay: Bit,
    pub tcp_least_rtt_us: u32,
    pub tcp_smoothed_rtt: u32,
    /// When the last segment to be acknowledged was sent, and how long that took.
    pub tcp_acked_sent_us: u32,
    pub tcp_ack_us: u32,
    /// What limits its sending, in two bits of which this is the lower; since when; and the sum for each limit.
    pub tcp_limit: Bit,
    pub tcp_limit_since: u32,
    pub tcp_limit_sums: u32,
    pub tcp_accept_queue: u32,
    pub request_next: u32,
    pub request_sock: u32,
    /// Set if the socket, or its listener, was bound to one address of the host.
    pub sock_is_bound: Bit,
    /// Whether the kernel has the tracepoint `sk_data_ready`.
    pub has_data_ready: u32,
}
