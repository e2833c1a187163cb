//! The cold hooks: births, changes of identity, deaths that were missed, and CPUs going offline.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use aya_log_ebpf::warn;
use tracer_common::abi::{Mode, NO_SLOT, mark};
use tracer_common::{CpuState, State};

use crate::atomic::increment;
use crate::config::{config, layout, mode};
use crate::cpu;
use crate::features::{event_log, watchdog};
use crate::kernel::cgroup;
use crate::kernel::context::{argument, now};
use crate::kernel::read::probe_read;
use crate::kernel::task::Task;
use crate::maps::{LEDGERS, element, enabled};
use crate::slot::{self, Thread, identity, owned_by};

/// Every thread's first wakeup, io_uring workers included. The current task is its creator.
#[btf_tracepoint(function = "sched_wakeup_new")]
pub fn sched_wakeup_new(context: BtfTracePointContext) {
    birth(argument(&context, 0));
}

#[inline(always)]
fn birth(task: Task) -> Option<()> {
    let control = enabled()?;
    let leads = probe_read::<u64>(task.address(), layout!(task_group_leader)) == task.address();
    let (creator, now) = (owned_by(Task::current().address()), now());
    let has_log = mode().has_log();
    let mark = match identity(creator).map_or(mark::NONE, |creator| creator.mark) {
        mark::LAUNCHER if leads => mark::MEMBER,
        mark::LAUNCHER => mark::TRACER,
        mark::TRACER if leads => mark::WORKER,
        mark::WATCHED if leads && has_log => mark::INVOLVED,
        mark::WATCHED if leads => mark::NONE,
        mark => mark,
    };
    let slot = slot::open(task, now, mark);
    if has_log {
        event_log::birth(Thread { task, slot }, creator, now);
    }
    if mode() == Mode::SLOW {
        watchdog::birth(slot, creator, now);
    }
    if slot != NO_SLOT {
        slot::hint_at(task, slot);
    } else if increment(&mut control.losses.refused_births) == 0 && config!(verbose) != 0 {
        log_full();
    }
    Some(())
}

#[inline(never)]
fn log_full() {
    warn!(&(), "every slot is taken: new threads are being refused");
}

/// A thread other than the leader takes over the leader's tid when it execs.
#[btf_tracepoint(function = "sched_process_exec")]
pub fn sched_process_exec(context: BtfTracePointContext) {
    let task = argument::<Task>(&context, 0).bare_address();
    let slot = owned_by(task);
    slot::identify(slot, task);
    if mode() == Mode::SLOW {
        watchdog::forget_sites(slot, true);
    }
}

/// This fires before the task's own `comm` changes.
#[btf_tracepoint(function = "task_rename")]
pub fn task_rename(context: BtfTracePointContext) {
    if let Some(identity) = identity(owned_by(argument::<Task>(&context, 0).address())) {
        slot::rename(identity, argument(&context, 1));
    }
}

/// When a whole process moves, the task is its leader, whose cgroup stands for the process.
#[btf_tracepoint(function = "cgroup_attach_task")]
pub fn cgroup_attach_task(context: BtfTracePointContext) {
    let task = argument::<Task>(&context, 2).address();
    if let Some(identity) = identity(owned_by(task)) {
        cgroup::identify(identity, task);
    }
}

/// A task that still has a slot when it is freed made its last switch unseen.
#[btf_tracepoint(function = "sched_process_free")]
pub fn sched_process_free(context: BtfTracePointContext) {
    let task: Task = argument(&context, 0);
    let slot = owned_by(task.address());
    if let Some(ledger) = element(&LEDGERS, slot)
        && let Some(control) = enabled()
    {
        let thread = Thread { task, slot };
        ledger.resume(thread, now(), State::DEAD);
        thread.close(ledger);
        increment(&mut control.losses.exits);
    }
}

/// Another CPU runs this once the one going down has stopped. Its first switch brings it back.
#[btf_tracepoint(function = "cpuhp_exit")]
pub fn cpuhp_exit(context: BtfTracePointContext) {
    let [cpu, step, error] = [0, 2, 3].map(|index| argument::<u64>(&context, index) as u32);
    let now = now();
    if step == layout!(cpuhp_teardown)
        && error == 0
        && let Some(control) = enabled()
        && let Some(ledger) = cpu::ledger(cpu, control.window, now)
    {
        cpu::displace(ledger, cpu, control, now);
        ledger.enter(now, CpuState::OFFLINE, 0, NO_SLOT);
    }
}
