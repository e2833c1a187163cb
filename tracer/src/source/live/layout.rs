//! Works out where the running kernel keeps what the hooks read.

use std::collections::{BTreeMap, HashSet};
use std::fs;

use anyhow::{Context, Result};
use tracer_common::abi::ABSENT;
use tracer_common::layout::{Bit, BlockLayout, FileLayout, Layout, SocketLayout};

use super::btf::Btf;
use crate::host::{cgroup, pressure};
use crate::model::Field;

pub const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

const IS_X86: bool = cfg!(target_arch = "x86_64");
/// `TS_COMPAT` or `TIF_32BIT`.
const COMPAT_FLAG: (&str, u32) = match IS_X86 {
    true => ("task_struct.thread_info.status", 1),
    false => ("task_struct.thread_info.flags", 22),
};

/// The running kernel's layout, and what it can't do.
pub struct Kernel {
    pub layout: Layout,
    /// The reason for each figure that this kernel can't give, by the figure's name.
    pub unavailable: BTreeMap<String, String>,
    pub tracepoints: HashSet<String>,
    /// Whether it has `bpf_task_pt_regs`, the newest helper that the usual object calls.
    pub has_typed_helpers: bool,
    /// Whether `sendfile` and `splice` have a way of their own into TCP.
    pub has_sendpage: bool,
}

impl Kernel {
    pub fn inspect() -> Result<Self> {
        let bytes = fs::read(BTF_PATH).with_context(|| format!("can't read {BTF_PATH}"))?;
        let btf = Btf::parse(&bytes).with_context(|| format!("can't use {BTF_PATH}"))?;
        let layout = layout(&btf)?;

        let mut unavailable = BTreeMap::new();
        if layout.cfs_rq_throttled_total == ABSENT {
            let reason = "this kernel has no throttle clock (it needs CONFIG_CFS_BANDWIDTH)";
            unavailable.insert(Field::Throttled.name().into(), reason.into());
        }
        if layout.task_cgroups == ABSENT {
            let reason = "this kernel has no cgroups (it needs CONFIG_CGROUPS)";
            unavailable.insert("cgroup".into(), reason.into());
        }
        if layout.task_read_bytes == layout.task_maj_flt {
            let reason =
                "this kernel doesn't count each thread's I/O (it needs CONFIG_TASK_IO_ACCOUNTING)";
            let fields = [Field::ReadBytes, Field::WriteBytes];
            unavailable.extend(fields.map(|field| (field.name().into(), reason.into())));
        }
        if layout.task_in_memstall.mask == 0 || !pressure::is_on() {
            unavailable.insert(Field::MemoryStall.name().into(), pressure::OFF.into());
        }
        Ok(Self {
            layout,
            unavailable,
            has_typed_helpers: btf
                .enum_value("bpf_func_id", "BPF_FUNC_task_pt_regs")
                .is_some(),
            has_sendpage: btf.function_id("tcp_sendpage").is_some(),
            tracepoints: btf.tracepoints().collect(),
        })
    }
}

fn rq_to_preempt_count(btf: &Btf) -> Option<u32> {
    // From 6.2 to 6.14 it is a member of `pcpu_hot`.
    let member =
        || Some(btf.per_cpu_offset("pcpu_hot")? + btf.bit_offset("pcpu_hot.preempt_count")? / 8);
    let count = btf.per_cpu_offset("__preempt_count").or_else(member)?;
    btf.bit_offset("cfs_rq.rq")?;
    Some(count.wrapping_sub(btf.per_cpu_offset("runqueues")?))
}

fn layout(btf: &Btf) -> Result<Layout> {
    let find = |path: &str| btf.bit_offset(path).map(|bits| bits / 8);
    let optional = |path: &str| find(path).unwrap_or(ABSENT);
    let missing =
        |what: &str| format!("this kernel has no `{what}`, which tracer can't do without");
    let required = |path: &str| find(path).with_context(|| missing(path));
    let structure = |name| btf.structure_id(name).with_context(|| missing(name));
    let task = |member: &str| required(&format!("task_struct.{member}"));
    let bit = |path: &str| {
        let bits = btf.bit_offset(path);
        Bit {
            offset: bits.map_or(ABSENT, |bits| bits / 8),
            mask: bits.map_or(0, |bits| 1 << (bits % 8)),
        }
    };

    let register = |[x86, arm64]: [&str; 2]| {
        required(&format!("pt_regs.{}", if IS_X86 { x86 } else { arm64 }))
    };
    let argument = |x86: &str, index: u32| match IS_X86 {
        true => required(&format!("pt_regs.{x86}")),
        false => required("pt_regs.regs").map(|first| first + 8 * index),
    };
    let flag = |(path, bit): (&str, u32)| Bit {
        offset: find(path).map_or(ABSENT, |offset| offset + bit / 8),
        mask: 1 << (bit % 8),
    };

    // From 6.5 a queue keeps its throttled time on the run queue's clock. Before, only PELT did.
    let throttle = [
        [
            "throttled_clock_self_time",
            "throttled_clock_self",
            "clock",
            "",
        ],
        [
            "throttled_clock_pelt_time",
            "throttled_clock_pelt",
            "clock_pelt",
            "lost_idle_time",
        ],
        [
            "throttled_clock_task_time",
            "throttled_clock_task",
            "clock_pelt",
            "lost_idle_time",
        ],
    ];
    let throttle = throttle
        .into_iter()
        .find_map(|[total, since, clock, lost]| {
            find("cfs_rq.throttle_count").and(find("cfs_rq.rq"))?;
            Some([
                find(&format!("cfs_rq.{total}"))?,
                find(&format!("cfs_rq.{since}"))?,
                find(&format!("rq.{clock}"))?,
                if lost.is_empty() {
                    ABSENT
                } else {
                    find(&format!("rq.{lost}"))?
                },
            ])
        });
    let [
        throttled_total,
        throttled_since,
        throttle_clock,
        throttle_clock_lost,
    ] = throttle.unwrap_or([ABSENT; 4]);

    let cpu_subsystem = btf.enum_value("cgroup_subsys_id", "cpu_cgrp_id");
    let css_set_cpu = find("css_set.subsys")
        .zip(cpu_subsystem)
        .filter(|_| cgroup::is_on_v1("cpu"));
    let css_set_memory = find("css_set.subsys")
        .zip(btf.enum_value("cgroup_subsys_id", "memory_cgrp_id"))
        .filter(|_| cgroup::is_on_v1("cpu") || cgroup::is_on_v1("memory"));
    // THREAD_SIZE, in a kernel without KASAN.
    let stack_bytes = rustix::param::page_size().max(16 << 10) as u32;
    // Before 6.2 the counts were plain words.
    let (mm_rss, mm_rss_size) = match find("mm_struct.rss_stat.count") {
        Some(first) => (first, 8),
        None => (
            required("mm_struct.rss_stat")? + required("percpu_counter.count")?,
            btf.size_of("percpu_counter")
                .with_context(|| missing("percpu_counter"))?,
        ),
    };
    let switch_arguments = btf.argument_count("sched_switch");

    Ok(Layout {
        task_state: task("__state").or_else(|_| task("state"))?,
        task_on_cpu: task("on_cpu")?,
        task_cpu: task("thread_info.cpu").or_else(|_| task("cpu"))?,
        task_pid: task("pid")?,
        task_tgid: task("tgid")?,
        task_comm: task("comm")?,
        task_nvcsw: task("nvcsw")?,
        task_nivcsw: task("nivcsw")?,
        task_sum_exec_runtime: task("se.sum_exec_runtime")?,
        task_exec_start: task("se.exec_start")?,
        task_nr_migrations: task("se.nr_migrations")?,
        task_start_boottime: task("start_boottime")?,
        task_group_leader: task("group_leader")?,
        task_real_parent: task("real_parent")?,
        task_thread_pid: task("thread_pid")?,
        task_cgroups: optional("task_struct.cgroups"),
        task_cfs_rq: optional("task_struct.se.cfs_rq"),
        task_in_iowait: bit("task_struct.in_iowait"),
        task_frozen: bit("task_struct.frozen"),
        task_in_memstall: match bit("task_struct.in_memstall") {
            Bit { mask: 0, .. } => Bit {
                offset: task("maj_flt")?,
                mask: 0,
            },
            found => found,
        },
        task_min_flt: task("min_flt")?,
        task_maj_flt: task("maj_flt")?,
        task_read_bytes: task("ioac.read_bytes").or_else(|_| task("maj_flt"))?,
        task_write_bytes: task("ioac.write_bytes").or_else(|_| task("maj_flt"))?,
        task_blocker: optional("task_struct.blocker"),
        mutex_owner: optional("mutex.owner"),
        rwsem_owner: optional("rw_semaphore.owner"),
        task_flags: task("flags")?,
        task_pending_signals: task("pending.signal")?,
        task_stack: task("stack")?,
        stack_pt_regs: stack_bytes - btf.size_of("pt_regs").with_context(|| missing("pt_regs"))?,
        task_is_compat: flag(COMPAT_FLAG),
        pt_regs_system_call: register(["orig_ax", "syscallno"])?,
        pt_regs_first_argument: register(["di", "orig_x0"])?,
        pt_regs_second_argument: argument("si", 1)?,
        pt_regs_third_argument: argument("dx", 2)?,
        pt_regs_task: argument("r14", 28)?,
        pt_regs_ip: register(["ip", "pc"])?,
        pt_regs_sp: register(["sp", "sp"])?,
        task_thread_pointer: task(if IS_X86 {
            "thread.fsbase"
        } else {
            "thread.uw.tp_value"
        })?,
        task_mm: task("mm")?,
        mm_start_stack: required("mm_struct.start_stack")?,
        mm_start_code: required("mm_struct.start_code")?,
        mm_rss,
        mm_rss_size,
        task_exit_code: task("exit_code")?,
        task_signal: task("signal")?,
        signal_maxrss: required("signal_struct.maxrss")?,
        signal_oom_mm: required("signal_struct.oom_mm")?,
        task_preempt_count: optional("task_struct.thread_info.preempt_count"),
        rq_to_preempt_count: rq_to_preempt_count(btf).unwrap_or(ABSENT),

        pid_level: required("pid.level")?,
        pid_numbers: required("pid.numbers")?,
        upid_ns: required("upid.ns")?,
        upid_size: btf.size_of("upid").with_context(|| missing("upid"))?,

        css_set_dfl_cgrp: optional("css_set.dfl_cgrp"),
        css_set_cpu: css_set_cpu.map_or(ABSENT, |(subsys, cpu)| subsys + 8 * cpu),
        css_set_memory: css_set_memory.map_or(ABSENT, |(subsys, memory)| subsys + 8 * memory),
        css_cgroup: optional("cgroup_subsys_state.cgroup"),
        cgroup_parent: optional("cgroup.self.parent"),
        cgroup_kn: optional("cgroup.kn"),
        kernfs_node_id: optional("kernfs_node.id"),
        kernfs_node_name: optional("kernfs_node.name"),

        cfs_rq_rq: optional("cfs_rq.rq"),
        cfs_rq_throttle_count: optional("cfs_rq.throttle_count"),
        cfs_rq_throttled_total: throttled_total,
        cfs_rq_throttled_since: throttled_since,
        rq_throttle_clock: throttle_clock,
        rq_throttle_clock_lost: throttle_clock_lost,
        rq_clock_task: required("rq.clock_task")?,
        rq_cpu: required("rq.cpu")?,

        switch_has_prev_state: (switch_arguments.with_context(|| missing("sched_switch"))? > 3)
            .into(),
        cpuhp_teardown: (btf.enum_value("cpuhp_state", "CPUHP_TEARDOWN_CPU")).unwrap_or(ABSENT),

        cast_function: btf.function_id("bpf_rdonly_cast").unwrap_or(0),
        cast_type: structure("timespec64")?,
        pt_regs_type: structure("pt_regs")?,

        files: files(required, btf.argument_count("mm_filemap_fault").is_some())?,
        block: block(optional, btf.argument_count("block_rq_issue") == Some(2)),
        sockets: sockets(optional, bit, btf.argument_count("sk_data_ready").is_some()),
    })
}

fn files(at: impl Fn(&str) -> Result<u32>, has_fault_tracepoint: bool) -> Result<FileLayout> {
    Ok(FileLayout {
        task_files: at("task_struct.files")?,
        files_table: at("files_struct.fdt")?,
        table_size: at("fdtable.max_fds")?,
        table_files: at("fdtable.fd")?,
        file_inode: at("file.f_inode")?,
        file_dentry: at("file.f_path.dentry")?,
        file_vfsmount: at("file.f_path.mnt")?,
        file_private_data: at("file.private_data")?,
        inode_mode: at("inode.i_mode")?,
        inode_number: at("inode.i_ino")?,
        inode_generation: at("inode.i_generation")?,
        dentry_parent: at("dentry.d_parent")?,
        dentry_name: at("dentry.d_name.name")?,
        dentry_name_hash: at("dentry.d_name.hash_len")?,
        mount_vfsmount: at("mount.mnt")?,
        mount_parent: at("mount.mnt_parent")?,
        mount_point: at("mount.mnt_mountpoint")?,
        vfsmount_root: at("vfsmount.mnt_root")?,
        page_mapping: at("folio.mapping").or_else(|_| at("page.mapping"))?,
        page_index: at("folio.index").or_else(|_| at("page.index"))?,
        has_fault_tracepoint: has_fault_tracepoint.into(),
        mapping_areas: at("address_space.i_mmap").unwrap_or(ABSENT),
        area_node: at("vm_area_struct.shared.rb").unwrap_or(ABSENT),
        area_file: at("vm_area_struct.vm_file")?,
    })
}

fn block(at: impl Fn(&str) -> u32, has_queue_argument: bool) -> BlockLayout {
    let is_on_v1 = cgroup::is_on_v1("cpu") || cgroup::is_on_v1("blkio");
    BlockLayout {
        inode_super_block: at("inode.i_sb"),
        super_block_device: at("super_block.s_bdev"),
        device_disk: at("block_device.bd_disk"),
        disk_name: at("gendisk.disk_name"),
        request_queue: at("request.q"),
        queue_disk: at("request_queue.disk"),
        request_disk: at("request.rq_disk"),
        request_flags: at("request.cmd_flags"),
        request_bytes: at("request.__data_len"),
        request_bio: at("request.bio"),
        bio_group: if is_on_v1 { ABSENT } else { at("bio.bi_blkg") },
        group_css: at("blkcg_gq.blkcg"),
        has_queue_argument: has_queue_argument.into(),
    }
}

/// A kernel may have no network, no IPv6, or Unix sockets only as a module.
fn sockets(
    at: impl Fn(&str) -> u32,
    bit: impl Fn(&str) -> Bit,
    has_data_ready: bool,
) -> SocketLayout {
    let common = |member: &str| at(&format!("sock.__sk_common.skc_{member}"));
    let locks = bit("sock.sk_userlocks");
    SocketLayout {
        socket_sock: at("socket.sk"),
        sock_family: common("family"),
        sock_protocol: at("sock.sk_protocol"),
        sock_state: common("state"),
        sock_backlog: at("sock.sk_max_ack_backlog"),
        sock_port: common("num"),
        sock_peer_port: common("dport"),
        sock_address: common("rcv_saddr"),
        sock_peer_address: common("daddr"),
        sock_address6: common("v6_rcv_saddr"),
        sock_peer_address6: common("v6_daddr"),
        tcp_sent_us: at("tcp_sock.first_tx_mstamp"),
        tcp_sent_jiffies: at("tcp_sock.lsndtime"),
        tcp_received_jiffies: at("tcp_sock.inet_conn.icsk_ack.lrcvtime"),
        tcp_segments_out: at("tcp_sock.data_segs_out"),
        tcp_segments_in: at("tcp_sock.data_segs_in"),
        unix_peer: at("unix_sock.peer"),
        unix_address: at("unix_sock.addr"),
        unix_address_length: at("unix_address.len"),
        unix_address_name: at("unix_address.name"),
        socket_inode_number: at("socket_alloc.vfs_inode.i_ino"),
        sock_type: at("sock.sk_type"),
        sock_socket: at("sock.sk_socket"),
        sock_shutdown: at("sock.sk_shutdown"),
        sock_net: common("net.net"),
        net_inode_number: at("net.ns.inum"),
        sock_queue: at("sock.sk_receive_queue"),
        sock_queue_last: at("sock.sk_receive_queue.prev"),
        sock_queue_length: at("sock.sk_receive_queue.qlen"),
        sock_sent_memory: at("sock.sk_wmem_alloc"),
        buffer_length: at("sk_buff.len"),
        buffer_sock: at("sk_buff.sk"),
        tcp_written: at("tcp_sock.write_seq"),
        tcp_transmitted: at("tcp_sock.snd_nxt"),
        tcp_acked: at("tcp_sock.snd_una"),
        tcp_received: at("tcp_sock.rcv_nxt"),
        tcp_consumed: at("tcp_sock.copied_seq"),
        tcp_last_ack_at: at("tcp_sock.snd_wl1"),
        tcp_bytes_acked: at("tcp_sock.bytes_acked"),
        tcp_bytes_received: at("tcp_sock.bytes_received"),
        tcp_clock: at("tcp_sock.tcp_clock_cache"),
        tcp_retransmissions: at("tcp_sock.total_retrans"),
        tcp_timeouts: at("inet_connection_sock.icsk_retransmits"),
        tcp_out_of_order: at("tcp_sock.rcv_ooopack"),
        tcp_duplicates: at("tcp_sock.dsack_dups"),
        tcp_peers_window: at("tcp_sock.snd_wnd"),
        tcp_segment_size: at("tcp_sock.mss_cache"),
        tcp_no_delay: bit("tcp_sock.nonagle"),
        // The best of three samples comes first, and has its time before its value.
        tcp_least_rtt_us: at("tcp_sock.rtt_min").saturating_add(4),
        tcp_smoothed_rtt: at("tcp_sock.srtt_us"),
        tcp_acked_sent_us: at("tcp_sock.rack.mstamp"),
        tcp_ack_us: at("tcp_sock.rack.rtt_us"),
        tcp_limit: bit("tcp_sock.chrono_type"),
        tcp_limit_since: at("tcp_sock.chrono_start"),
        tcp_limit_sums: at("tcp_sock.chrono_stat"),
        tcp_accept_queue: at("inet_connection_sock.icsk_accept_queue.rskq_accept_head"),
        request_next: at("request_sock.dl_next"),
        request_sock: at("request_sock.sk"),
        // SOCK_BINDADDR_LOCK is the third bit.
        sock_is_bound: Bit {
            mask: locks.mask << 2,
            ..locks
        },
        has_data_ready: has_data_ready.into(),
    }
}
