//! The two hot hooks. Both run under a run-queue lock, which serialises the events of each thread.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::NO_SLOT;
use tracer_common::{CpuState, Ledger, State};

use crate::config::{config, layout};
use crate::cpu;
use crate::features::{blame, counters, event_log, stacks, waker};
use crate::kernel::context::{argument, now, this_cpu};
use crate::kernel::task::Task;
use crate::maps::{CPUS, element, enabled};
use crate::slot::Thread;

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(context: BtfTracePointContext) {
    let Some(control) = enabled() else { return };
    let now = now();
    let (task, cut_ns): (Task, _) = (argument(&context, 0), control.window.last_cut(now));
    if config!(blame) != 0 {
        blame::wake(task, cut_ns, now);
    }
    if config!(stacks) != 0 && config!(log_records) == 0 {
        stacks::wake(task, now);
    }
    let found = Thread::hinted(task, task.kernel_tid());
    if let Some((_, ledger)) = &found {
        prefetch(ledger);
    }
    if !found.is_some_and(|(thread, ledger)| ledger.try_wake(thread, cut_ns, now)) {
        wake(task, now);
    }
}

#[btf_tracepoint(function = "sched_switch")]
pub fn sched_switch(context: BtfTracePointContext) {
    let Some(control) = enabled() else { return };
    let (now, cpu) = (now(), this_cpu());
    let cut_ns = control.window.last_cut(now);
    let Some(cpu_slot) = element(&CPUS, cpu) else {
        return;
    };
    if config!(blame) | config!(log_records) != 0 {
        waker::forget(&mut cpu_slot.context);
    }
    let here = &mut cpu_slot.ledger;

    let prev: Task = argument(&context, 1);
    if here.task != prev.address() || here.booked_ns < cut_ns {
        cpu::resync(cpu, prev, now);
    }
    here.totals.switches += 1;
    if config!(counters) != 0 {
        counters::credit(cpu, here.slot);
    }
    if here.state == CpuState::BUSY {
        let state = leaving_state(&context, prev);
        if config!(blame) != 0 && state.is_asleep() {
            Thread {
                task: prev,
                slot: here.slot,
            }
            .note_sleep();
        }
        if config!(log_records) != 0 {
            event_log::leave(prev, here.slot, state, cpu);
        }
        if config!(stacks) != 0 {
            stacks::leave(context.as_ptr(), prev, here.slot, state, now);
        }
        let found = Thread::at(prev, here.slot).filter(|_| state != State::DEAD);
        if !found.is_some_and(|(thread, ledger)| ledger.try_switch_out(thread, cut_ns, now, state))
        {
            switch_out(prev, now, state);
        }
    }

    let next: Task = argument(&context, 2);
    if config!(blame) != 0 {
        blame::hand_over(next, cpu, cut_ns, now);
    }
    let kernel_tid = next.kernel_tid();
    let was_busy = here.state == CpuState::BUSY;
    if kernel_tid == 0 {
        if config!(log_records) != 0 {
            event_log::switch(was_busy, next, NO_SLOT, cpu, now);
        }
        return here.enter(now, CpuState::IDLE, next.address(), NO_SLOT);
    }
    let slot = if let Some((thread, ledger)) = Thread::hinted(next, kernel_tid)
        && ledger.try_switch_in(thread, cut_ns, now, cpu)
    {
        thread.slot
    } else {
        switch_in(next, now, cpu)
    };
    if config!(log_records) != 0 {
        event_log::switch(was_busy, next, slot, cpu, now);
    }
    if config!(stacks) != 0 {
        stacks::arrive(slot, now);
    }
    here.enter(now, CpuState::BUSY, next.address(), slot);
}

/// Fetches the cache lines that the coming switch needs, so that their misses overlap with the wakeup's own.
#[inline(always)]
fn prefetch(ledger: &Ledger) {
    // SAFETY: references are valid to read. BPF has no prefetch instruction.
    unsafe {
        core::ptr::read_volatile(&ledger.totals.usage.cpu_ns);
        core::ptr::read_volatile(&ledger.totals.max_wait_ns);
    }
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

// The hooks above hold only the usual case, with no call but the clock's. These take the rest.

#[cold]
#[inline(never)]
fn wake(task: Task, now: u64) {
    if let Some((thread, ledger)) = Thread::find(task, now) {
        ledger.wake(thread, now);
    }
}

#[cold]
#[inline(never)]
fn switch_out(task: Task, now: u64, state: State) {
    if let Some((thread, ledger)) = Thread::find(task, now) {
        ledger.switch_out(thread, now, state);
        if state == State::DEAD {
            thread.close(ledger);
        }
    }
}

#[cold]
#[inline(never)]
fn switch_in(task: Task, now: u64, cpu: u32) -> u32 {
    Thread::find(task, now).map_or(NO_SLOT, |(thread, ledger)| {
        ledger.switch_in(thread, now, cpu);
        thread.slot
    })
}
