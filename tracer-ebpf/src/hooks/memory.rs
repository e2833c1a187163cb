//! Times the memory stalls that run on a CPU, such as reclaim, which no switch tells of.

use aya_ebpf::macros::{btf_tracepoint, fentry, fexit};
use aya_ebpf::programs::{BtfTracePointContext, FEntryContext, FExitContext};
use tracer_common::memory::Mark;

use crate::kernel::context::{argument, now};
use crate::kernel::read::probe_read;
use crate::kernel::task::Task;
use crate::slot::{Thread, wait_context};

/// Interrupts are on, so each word is changed by one store, and the mark last.
#[inline(always)]
fn set_clock(is_running: bool) -> Option<()> {
    let task = Task::current();
    let (thread, ledger) = Thread::existing(task)?;
    let clock = &mut wait_context(thread.slot)?.reclaim;
    // Reclaim that was asked for, as by a write to `memory.reclaim`, is no stall.
    let next = clock.set(is_running && task.is_short_of_memory(), now());
    // SAFETY: references are valid to write.
    unsafe {
        core::ptr::write_volatile(clock, next);
        core::ptr::write_volatile(&mut ledger.mark.io, Mark::UNSETTLED);
    }
    Some(())
}

/// This and the next bound every stall, but not every kernel lets a function be traced.
#[fexit]
pub fn psi_memstall_enter(_: FExitContext) {
    set_clock(true);
}

#[fentry]
pub fn psi_memstall_leave(hook: FEntryContext) {
    let is_nested = probe_read::<u64>(argument(&hook, 0), 0) != 0;
    if !is_nested {
        set_clock(false);
    }
}

/// For the other kernels. They miss the CPU's part of a refault or a swap-in.
macro_rules! clock_hooks {
    ($($begin:ident $end:ident;)*) => {$(
        #[btf_tracepoint]
        pub fn $begin(_: BtfTracePointContext) {
            set_clock(true);
        }

        #[btf_tracepoint]
        pub fn $end(_: BtfTracePointContext) {
            set_clock(false);
        }
    )*};
}

clock_hooks! {
    mm_vmscan_direct_reclaim_begin mm_vmscan_direct_reclaim_end;
    mm_vmscan_memcg_reclaim_begin mm_vmscan_memcg_reclaim_end;
    mm_vmscan_node_reclaim_begin mm_vmscan_node_reclaim_end;
    mm_compaction_begin mm_compaction_end;
}
