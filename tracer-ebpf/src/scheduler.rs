//! The two hot hooks. Both run under a run-queue lock, which serialises the events of each thread.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::{bpf_get_smp_processor_id, bpf_ktime_get_ns};
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::NO_SLOT;
use tracer_common::{CpuState, State};

use crate::config::layout;
use crate::cpu;
use crate::maps::enabled;
use crate::slot::Thread;
use crate::task::Task;

/// A hook's argument. The read is volatile so that it is not hoisted past a check that it exists.
#[inline(always)]
pub fn argument<T>(context: &impl EbpfContext, index: usize) -> T {
    let arguments = context.as_ptr().cast::<u64>();
    // SAFETY: the verifier checks the index, and each argument is widened to 8 little-endian bytes.
    unsafe { arguments.add(index).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(context: BtfTracePointContext) {
    wakeup(argument(&context, 0));
}

#[inline(always)]
fn wakeup(task: Task) -> Option<()> {
    enabled()?;
    let now = now();
    let (thread, ledger) = Thread::find(task, task.kernel_tid(), now)?;
    ledger.wake(thread, now);
    Some(())
}

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) {
    switch(&context);
}

#[inline(always)]
fn switch(context: &BtfTracePointContext) -> Option<()> {
    let control = enabled()?;
    let (now, cpu) = (now(), this_cpu());
    let cpu_ledger = cpu::ledger(cpu, control.window, now)?;

    let prev: Task = argument(context, 1);
    if cpu_ledger.task != prev.address() {
        cpu::resync(cpu_ledger, cpu, prev, now);
    }
    if cpu_ledger.state == CpuState::BUSY
        && let Some((thread, ledger)) = Thread::at(prev, cpu_ledger.slot, now)
    {
        let state = leaving_state(context, prev);
        ledger.switch_out(thread, now, state);
        if state == State::DEAD {
            thread.close(ledger);
        }
    }

    let next: Task = argument(context, 2);
    let (state, slot) = match next.kernel_tid() {
        0 => (CpuState::IDLE, NO_SLOT),
        tid => match Thread::find(next, tid, now) {
            Some((thread, ledger)) => {
                ledger.switch_in(thread, now, cpu);
                (CpuState::BUSY, thread.slot)
            }
            None => (CpuState::BUSY, NO_SLOT),
        },
    };
    cpu_ledger.enter(now, state, next.address(), slot);
    cpu_ledger.totals.switches += 1;
    Some(())
}

#[inline(always)]
fn leaving_state(context: &BtfTracePointContext, prev: Task) -> State {
    let preempted = argument::<u64>(context, 0) != 0;
    if preempted {
        return State::RUNQUEUE;
    }
    prev.state_on_leaving(|| match layout!(switch_has_prev_state) {
        0 => 0,
        _ => argument::<u64>(context, 3) as u32,
    })
}
