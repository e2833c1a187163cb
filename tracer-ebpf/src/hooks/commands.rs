//! Programs that the reader runs itself. Answers go in `Control::answer`.

use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::State;
use tracer_common::abi::NO_SLOT;

use crate::atomic::increment;
use crate::config::{config, layout, mode};
use crate::cpu;
use crate::features::{blame, counters, event_log};
use crate::kernel::context::{TaskScanContext, argument, now, this_cpu};
use crate::kernel::read::probe_read;
use crate::kernel::task::{Task, pid_level, upid};
use crate::kernel::{process, quota};
use crate::maps::{COLD_SLOTS, LEDGERS, control, element, enabled};
use crate::slot::{Thread, find_or_open};

/// Notes the caller's pid namespace and where its registers are, and answers with the hooks' clock.
#[raw_tracepoint]
pub fn calibrate(_: RawTracePointContext) {
    if let Some(control) = control() {
        Task::current().find_registers();
        let reader = Task::current().address();
        control.pid_level = pid_level(reader);
        control.pid_namespace = probe_read(upid(reader, control.pid_level), layout!(upid_ns));
        control.answer[0] = now();
    }
}

/// Runs on each CPU after a cut. Hooks run with interrupts off, so none from before the cut is still
/// in flight there. It also brings the running thread's totals up to date. Its argument is the cut, or `u64::MAX`.
#[raw_tracepoint]
pub fn flush(context: RawTracePointContext) {
    let (task, now, cpu) = (Task::current(), now(), this_cpu());
    cpu::resync(cpu, task, now);
    let (mut slot, mut queue) = (NO_SLOT, 0);
    if task.kernel_tid() != 0
        && let Some((thread, ledger)) = Thread::find(task, now)
    {
        let logged_ns = event_log::logged_stall_ns(ledger);
        ledger.sample(thread, now, cpu);
        if mode().has_log() && ledger.totals.memory_stall_ns > logged_ns {
            // It belongs with the events of the interval that has just ended, which may be the last.
            let time_ns = (argument::<u64>(&context, 0) - 1)
                .min(now)
                .max(ledger.entered_ns);
            event_log::stalled_so_far(thread, ledger.totals.memory_stall_ns - logged_ns, time_ns);
        }
        (slot, queue) = (thread.slot, ledger.quota.queue);
    }
    counters::credit(cpu, slot);
    if config!(blame) != 0 {
        blame::hold(slot, queue, task.kernel_tid() == 0, cpu, now);
    }
}

/// Answers with a run queue's throttle clock, and with its CPU if it is throttled now.
#[raw_tracepoint]
pub fn read_quota(context: RawTracePointContext) {
    let queue = argument(&context, 0);
    if let Some(control) = control() {
        let cpu = match quota::is_throttled(queue) {
            true => probe_read(probe_read(queue, layout!(cfs_rq_rq)), layout!(rq_cpu)),
            false => u32::MAX,
        };
        control.answer = [quota::clock_ns(queue), cpu.into()];
    }
}

/// Answers with the resident pages of the process of the thread in a slot.
#[raw_tracepoint]
pub fn read_memory(context: RawTracePointContext) {
    let slot = argument::<u64>(&context, 0) as u32;
    if let (Some(control), Some(ledger), Some(cold)) = (
        control(),
        element(&LEDGERS, slot),
        element(&COLD_SLOTS, slot),
    ) {
        control.answer[0] = match ledger.task {
            0 => cold.ending.peak_pages.into(),
            task => process::resident_pages(task, &cold.ending),
        };
    }
}

/// Gives a slot to every living thread that has none, and counts those for which there is no room.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn scan_tasks(context: &TaskScanContext) -> i32 {
    let task = context.task;
    // The last call has no task.
    if task.address() != 0
        && !task.is_unborn()
        && let Some(control) = enabled()
        && find_or_open(task, now()) == NO_SLOT
        && task.state() != State::DEAD
    {
        increment(&mut control.losses.refused_living);
    }
    0
}
