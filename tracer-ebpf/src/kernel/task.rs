//! Reads a `task_struct` at the running kernel's offsets.

use aya_ebpf::helpers::generated::{
    bpf_get_current_task, bpf_get_current_task_btf, bpf_task_pt_regs,
};
use tracer_common::abi::{ABSENT, Control};
use tracer_common::memory::Io;
use tracer_common::{State, Usage};

use super::read::{IS_OLD_KERNEL, Typed, bare, can_cast, cast, probe_read};
use crate::config::layout;

const SIGKILL: u32 = 9;
const TASK_WAKING: u32 = 0x200;
const TASK_NEW: u32 = 0x800;
const PF_IO_WORKER: u32 = 0x10;
const PF_MEMALLOC: u32 = 0x800;
const PF_KTHREAD: u32 = 0x20_0000;
const NEVER_IN_USER_SPACE: u32 = PF_KTHREAD | PF_IO_WORKER;

static mut REGISTERS_OFFSET: u64 = 0;

/// The address of the user's registers on the kernel stack that starts at `stack`.
#[inline(always)]
pub fn registers_on(stack: u64) -> u64 {
    stack
        + match IS_OLD_KERNEL {
            true => layout!(stack_pt_regs).into(),
            // SAFETY: it is written once, before any hook is on.
            false => unsafe { (&raw const REGISTERS_OFFSET).read_volatile() },
        }
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Task(Typed);

impl Task {
    #[inline(always)]
    pub fn current() -> Self {
        // SAFETY: the helpers have no preconditions.
        Self(Typed(unsafe {
            match IS_OLD_KERNEL {
                true => bpf_get_current_task() as _,
                false => bpf_get_current_task_btf().cast(),
            }
        }))
    }

    /// The only identity that lasts for a thread's whole life.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0.address()
    }

    #[inline(always)]
    pub fn as_ptr<T>(self) -> *mut T {
        self.0.0 as *mut T
    }

    /// The address as a number that the verifier has lost track of, which an exported function needs.
    #[inline(always)]
    pub fn bare_address(self) -> u64 {
        bare(self.address())
    }

    /// Its process's id in the first pid namespace.
    #[inline(always)]
    pub fn kernel_tgid(self) -> u32 {
        self.0.load(layout!(task_tgid))
    }

    /// Measures where a kernel stack has the user's registers. That depends on how the kernel was configured.
    #[inline(always)]
    pub fn find_registers(self) {
        if !IS_OLD_KERNEL {
            let stack: u64 = self.0.load(layout!(task_stack));
            // SAFETY: the argument is a task, and only the reader's first request writes the offset.
            unsafe {
                let registers = bare(bpf_task_pt_regs(self.as_ptr()) as u64);
                (&raw mut REGISTERS_OFFSET).write_volatile(registers.wrapping_sub(stack));
            }
        }
    }

    /// The tid in the first pid namespace. It is 0 for a CPU's idle task.
    #[inline(always)]
    pub fn kernel_tid(self) -> u32 {
        self.0.load(layout!(task_pid))
    }

    #[inline(always)]
    pub fn start_ns(self) -> u64 {
        self.0.load(layout!(task_start_boottime))
    }

    #[inline(always)]
    pub fn is_on_cpu(self) -> bool {
        // An int on older kernels, and a byte on newer ones.
        self.0.load::<u8>(layout!(task_on_cpu)) != 0
    }

    #[inline(always)]
    pub fn cpu(self) -> u32 {
        self.0.load(layout!(task_cpu))
    }

    /// Whether the fork that makes this thread has yet to wake it.
    #[inline(always)]
    pub fn is_unborn(self) -> bool {
        self.raw_state() & TASK_NEW != 0
    }

    #[inline(always)]
    pub fn cfs_rq(self) -> Typed {
        self.0.load(layout!(task_cfs_rq))
    }

    #[inline(always)]
    pub fn usage(self) -> Usage {
        Usage {
            cpu_ns: self.0.load(layout!(task_sum_exec_runtime)),
            voluntary_switches: self.0.load(layout!(task_nvcsw)),
            involuntary_switches: self.0.load(layout!(task_nivcsw)),
            migrations: self.0.load(layout!(task_nr_migrations)),
        }
    }

    #[inline(always)]
    pub fn io(self) -> Io {
        Io {
            major_faults: self.0.load(layout!(task_maj_flt)),
            read_bytes: self.0.load(layout!(task_read_bytes)),
            write_bytes: self.0.load(layout!(task_write_bytes)),
        }
    }

    /// How many of its page faults have ended.
    #[inline(always)]
    pub fn faults(self) -> u64 {
        self.0.load::<u64>(layout!(task_min_flt)) + self.0.load::<u64>(layout!(task_maj_flt))
    }

    #[inline(always)]
    pub fn is_memory_stalled(self) -> bool {
        let byte: u8 = self.0.load(layout!(task_in_memstall.offset));
        u32::from(byte) & layout!(task_in_memstall.mask) != 0
    }

    /// Reclaim is kswapd's job, and no loss to it.
    #[inline(always)]
    pub fn is_short_of_memory(self) -> bool {
        self.is_memory_stalled() && self.flags() & PF_KTHREAD == 0
    }

    /// Whether it is freeing memory, for itself or for others.
    #[inline(always)]
    pub fn is_reclaiming(self) -> bool {
        self.flags() & PF_MEMALLOC != 0
    }

    #[inline(always)]
    pub fn blocker(self) -> u64 {
        self.0.load(layout!(task_blocker))
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        self.0.load(layout!(task_flags))
    }

    /// The state in which a thread that was not preempted leaves its CPU.
    ///
    /// Only the live state tells whether it sleeps: the one that the scheduler saw can be stale. But
    /// once a waker has got to the live state, only the one that was seen tells the kind of sleep.
    #[inline(always)]
    pub fn state_on_leaving(self, seen_state: impl FnOnce() -> u32) -> State {
        let state = self.raw_state();
        if state == 0 {
            return State::RUNQUEUE;
        }
        let frozen = self.bit(layout!(task_frozen.offset), layout!(task_frozen.mask));
        if state & (State::TELLING_BITS | TASK_WAKING) | frozen == 0 {
            return State::SLEEP;
        }
        core::hint::cold_path();
        let state = if state == TASK_WAKING {
            seen_state()
        } else {
            state
        };
        let in_iowait = self.bit(layout!(task_in_iowait.offset), layout!(task_in_iowait.mask));
        State::of_sleeper(state, in_iowait != 0, frozen != 0)
    }

    /// The state of a thread that is found, with no event to go by.
    #[inline(always)]
    pub fn state(self) -> State {
        if self.is_on_cpu() {
            State::RUN
        } else {
            self.state_on_leaving(|| 0)
        }
    }

    /// The registers that the thread had in user space, if it has been there in 64-bit mode.
    #[inline(always)]
    pub fn user_registers(self) -> Option<Typed> {
        let is_compat = self.bit(layout!(task_is_compat.offset), layout!(task_is_compat.mask));
        let address = || registers_on(self.0.load(layout!(task_stack)));
        (self.flags() & NEVER_IN_USER_SPACE | is_compat == 0).then(|| match () {
            () if IS_OLD_KERNEL => Typed(address() as _),
            () if can_cast() => cast(address(), layout!(pt_regs_type)),
            // SAFETY: the argument is a task.
            () => Typed(unsafe { bpf_task_pt_regs(self.as_ptr()) } as _),
        })
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.flags() & NEVER_IN_USER_SPACE != 0
    }

    /// Every thread of a process that is ending is sent `SIGKILL`.
    #[inline(always)]
    pub fn is_being_killed(self) -> bool {
        self.0.load::<u32>(layout!(task_pending_signals)) & 1 << (SIGKILL - 1) != 0
    }

    /// The address of its `files_struct`.
    #[inline(always)]
    pub fn files(self) -> Typed {
        self.0.load(layout!(files.task_files))
    }

    #[inline(always)]
    pub fn preempt_count(self) -> u32 {
        self.0.load(layout!(task_preempt_count))
    }

    /// About how long ago the thread last ran, or 0 if the kernel can't tell.
    #[inline(always)]
    pub fn off_cpu_ns(self) -> u64 {
        if layout!(cfs_rq_rq) == ABSENT {
            return 0;
        }
        let rq = probe_read(self.cfs_rq().address(), layout!(cfs_rq_rq));
        match self.0.load(layout!(task_exec_start)) {
            0 => 0,
            last_ran => probe_read::<u64>(rq, layout!(rq_clock_task)).saturating_sub(last_ran),
        }
    }

    #[inline(always)]
    fn raw_state(self) -> u32 {
        self.0.load(layout!(task_state))
    }

    #[inline(always)]
    fn bit(self, offset: u32, mask: u32) -> u32 {
        match offset {
            ABSENT => 0,
            _ => u32::from(self.0.load::<u8>(offset)) & mask,
        }
    }
}

/// The address of a task's `struct upid` for the pid namespace at `level`.
#[inline(always)]
pub fn upid(task: u64, level: u64) -> u64 {
    let pid: u64 = probe_read(task, layout!(task_thread_pid));
    pid + u64::from(layout!(pid_numbers)) + level * u64::from(layout!(upid_size))
}

/// How deep a task's own pid namespace is.
#[inline(always)]
pub fn pid_level(task: u64) -> u64 {
    let pid = probe_read(task, layout!(task_thread_pid));
    probe_read::<u32>(pid, layout!(pid_level)).into()
}

/// A task's id in the reader's pid namespace, or 0 if it can't be seen from there.
#[inline(never)]
pub fn visible_id(task: u64, control: &Control) -> u32 {
    if control.pid_level == 0 {
        return probe_read(task, layout!(task_pid));
    }
    let upid = upid(task, control.pid_level);
    let visible = pid_level(task) >= control.pid_level
        && probe_read::<u64>(upid, layout!(upid_ns)) == control.pid_namespace;
    if visible { probe_read(upid, 0) } else { 0 }
}
