//! The hooks that tell who wakes a thread, and for which CPU it waits. Blame and the event log need them.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::NO_SLOT;

use super::prefetch;
use crate::config::{config, mode};
use crate::features::{blame, event_log, waker};
use crate::kernel::context::{argument, now};
use crate::kernel::task::Task;
use crate::slot::Thread;

/// Only here is the current task the waker. No run-queue lock is held.
#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) {
    let task: Task = argument(&context, 0);
    let slot = Thread::existing(task).map_or(NO_SLOT, |(thread, _)| thread.slot);
    prefetch::slot(slot);
    let current = Task::current();
    let wakeup = waker::of(task, current);
    if config!(blame) != 0 {
        blame::note_waker(context.as_ptr(), slot, wakeup.waker);
    }
    if mode().has_log() {
        event_log::waking(Thread { task, slot }, current, wakeup);
    }
}

#[btf_tracepoint(function = "sched_migrate_task")]
pub fn sched_migrate_task(context: BtfTracePointContext) {
    let task: Task = argument(&context, 0);
    let (cpu, now) = (argument::<u64>(&context, 1) as u32, now());
    if config!(blame) != 0 {
        blame::migrate(task, cpu, now);
    }
    if mode().has_log() {
        event_log::migrate(task, cpu, now);
    }
}
