//! The two hot hooks. Both run under a run-queue lock, which serialises the events of each thread.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::{Mode, NO_SLOT};
use tracer_common::call::Call;
use tracer_common::stacks::capture;
use tracer_common::{CpuState, State};

use super::prefetch;
use crate::config::{config, layout, mode};
use crate::cpu;
use crate::features::{blame, counters, event_log, stacks, waker, watchdog};
use crate::kernel::context::{argument, now, this_cpu};
use crate::kernel::sleep;
use crate::kernel::task::Task;
use crate::maps::{CPUS, element, enabled};
use crate::slot::Thread;

#[btf_tracepoint(function = "sched_wakeup")]
pub fn sched_wakeup(context: BtfTracePointContext) {
    let Some(control) = enabled() else { return };
    let now = now();
    let (task, cut_ns): (Task, _) = (argument(&context, 0), control.window.last_cut(now));
    let Some((thread, ledger)) = Thread::find(task, now) else {
        return;
    };
    prefetch::ledger(ledger);
    if config!(blame) != 0 {
        blame::wake(thread, ledger, cut_ns, now);
    }
    if mode() == Mode::PROFILE {
        stacks::wake(thread.slot, now);
    }
    if !ledger.try_wake(thread, cut_ns, now) {
        wake(task, thread.slot, now);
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
    if config!(blame) != 0 || mode().has_log() {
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
        if config!(blame) != 0 || mode() != Mode::LEDGER {
            let slot = here.slot;
            note_leaving(&context, Thread { task: prev, slot }, state, cpu, now);
        }
        let found = Thread::at(prev, here.slot).filter(|_| state != State::DEAD);
        if !found.is_some_and(|(thread, ledger)| ledger.try_switch_out(thread, cut_ns, now, state))
        {
            switch_out(prev, now, state);
        }
    }

    let next: Task = argument(&context, 2);
    let was_busy = here.state == CpuState::BUSY;
    let is_idle = next.kernel_tid() == 0;
    let found = if is_idle {
        None
    } else {
        Thread::find(next, now)
    };
    let Some((thread, ledger)) = found else {
        if config!(blame) != 0 {
            blame::hold(NO_SLOT, 0, is_idle, cpu, now);
        }
        if mode().has_log() {
            let (task, slot) = (next, NO_SLOT);
            event_log::switch(was_busy, Thread { task, slot }, 0, cpu, now);
        }
        let state = if is_idle {
            CpuState::IDLE
        } else {
            CpuState::BUSY
        };
        return here.enter(now, state, next.address(), NO_SLOT);
    };
    if config!(blame) != 0 {
        blame::hand_over(thread, ledger, cpu, cut_ns, now);
    }
    if !ledger.try_switch_in(thread, cut_ns, now, cpu) {
        switch_in(next, thread.slot, now, cpu);
    }
    if mode().has_log() {
        event_log::switch(was_busy, thread, ledger.totals.throttled_ns, cpu, now);
    }
    match mode() {
        Mode::SLOW => watchdog::arrive(thread.slot, now),
        Mode::PROFILE | Mode::WHY if config!(stacks) != 0 => _ = stacks::arrive(thread.slot, now),
        _ => {}
    }
    here.enter(now, CpuState::BUSY, next.address(), thread.slot);
}

/// Tells the features that are on where a thread leaves its CPU.
#[inline(always)]
fn note_leaving(context: &BtfTracePointContext, thread: Thread, state: State, cpu: u32, now: u64) {
    let Thread { task, slot } = thread;
    if state.is_asleep()
        && let Some(registers) = task.user_registers()
    {
        let call = sleep::call_in(registers);
        if config!(blame) != 0 {
            thread.note_sleep(call);
        }
        if mode().has_log() {
            let (site, call) = event_log::leave(thread, state, Some(registers), call, cpu);
            if mode() == Mode::SLOW {
                watchdog::leave(context.as_ptr(), thread, now, site, call, state);
            }
        }
    } else {
        if config!(blame) != 0 && state.is_asleep() {
            thread.note_sleep(Call::default());
        }
        if mode().has_log() {
            event_log::leave(thread, state, None, Call::default(), cpu);
        }
        if mode() == Mode::SLOW && state == State::DEAD {
            watchdog::die(slot, now);
        }
    }
    if config!(stacks) & capture::OFF_CPU != 0 {
        stacks::leave(context.as_ptr(), task, slot, state, now);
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
fn wake(task: Task, slot: u32, now: u64) {
    if let Some((thread, ledger)) = Thread::at(task, slot) {
        ledger.wake(thread, now);
    }
}

#[cold]
#[inline(never)]
fn switch_out(task: Task, now: u64, state: State) {
    if let Some((thread, ledger)) = Thread::find(task, now) {
        let logged_ns = event_log::logged_stall_ns(ledger);
        ledger.switch_out(thread, now, state);
        if mode().has_log() && ledger.totals.memory_stall_ns > logged_ns {
            event_log::stalled_before_leaving(ledger.totals.memory_stall_ns - logged_ns, now);
        }
        if state == State::DEAD {
            thread.close(ledger);
        }
    }
}

#[cold]
#[inline(never)]
fn switch_in(task: Task, slot: u32, now: u64, cpu: u32) {
    if let Some((thread, ledger)) = Thread::at(task, slot) {
        ledger.switch_in(thread, now, cpu);
    }
}
