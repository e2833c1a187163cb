//! `run --blame`. Each function here runs just before the ledger's transition for the same event.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::{ABSENT, Identity, NO_SLOT};
use tracer_common::blame::{Owner, SleepKind};
use tracer_common::stacks::capture;
use tracer_common::{Ledger, State};

use crate::config::{CONFIG, layout};
use crate::maps::{BLAME, CPU_LOGS, control, element};
use crate::scheduler::{argument, now, this_cpu};
use crate::slot::Thread;
use crate::task::{Task, peek};
use crate::{sample, stacks};

/// In `preempt_count`: a softirq is being served, or a hard interrupt or an NMI is.
const IN_INTERRUPT: u32 = 0x7fff_0100;

#[inline(always)]
pub fn open(thread: Thread, identity: &Identity) {
    if let Some(blame) = element(&BLAME, thread.slot) {
        blame.owner = Owner::of_process(identity.pid, identity.process_start_ns / 1000);
    }
    note_sleep(thread);
}

#[inline(always)]
pub fn note_sleep(thread: Thread) {
    let kind = match thread.task.system_call() {
        None => SleepKind::Other as u8,
        Some(u32::MAX) => SleepKind::PageFault as u8,
        // SAFETY: a reference is valid to read, and the compiler must not assume the table's contents.
        Some(number) => (CONFIG.sleep_kinds.get(number as usize))
            .map_or(0, |kind| unsafe { core::ptr::read_volatile(kind) }),
    };
    if kind != SleepKind::AS_BEFORE
        && let Some(blame) = element(&BLAME, thread.slot)
    {
        blame.kind = kind.into();
    }
}

#[inline(always)]
pub fn wake(task: Task, cut_ns: u64, now: u64) -> Option<()> {
    let (thread, ledger) = Thread::existing(task)?;
    if !ledger.state.is_asleep() {
        return None;
    }
    ledger.cpu = task.cpu();
    let blame = element(&BLAME, thread.slot)?;
    let (waker, kind) = (
        core::mem::replace(&mut blame.waker, Owner::UNKNOWN),
        blame.kind,
    );
    if ledger.state != State::STOPPED {
        let ns = now.saturating_sub(ledger.booked_ns.max(cut_ns));
        let epoch = blame.epoch(cut_ns);
        epoch.slept_on[kind as usize % SleepKind::COUNT] += ns;
        epoch.woken_by.credit(waker, ns);
    }
    Some(())
}

/// `next` takes `cpu` from `now`.
#[inline(always)]
pub fn hand_over(next: Task, cpu: u32, cut_ns: u64, now: u64) {
    let (is_idle, mut slot) = (next.kernel_tid() == 0, NO_SLOT);
    if !is_idle && let Some((thread, ledger)) = Thread::existing(next) {
        settle_wait(thread, ledger, cut_ns, now);
        slot = thread.slot;
    }
    hold(slot, is_idle, cpu, now);
}

/// Notes who has `cpu`.
#[inline(always)]
pub fn hold(slot: u32, is_idle: bool, cpu: u32, now: u64) {
    let nobody = if is_idle { Owner::IDLE } else { Owner::UNKNOWN };
    if let Some(log) = element(&CPU_LOGS, cpu) {
        log.hand_to(
            element(&BLAME, slot).map_or(nobody, |blame| blame.owner),
            now,
        );
        log.in_timer = 0;
    }
}

/// Divides the part of a wait that is not booked yet. A throttle comes first in a wait, and is nobody's.
#[inline(always)]
fn settle_wait(thread: Thread, ledger: &Ledger, cut_ns: u64, now: u64) {
    if ledger.state == State::RUNQUEUE {
        let unthrottled_ns = ledger.entered_ns + ledger.throttled_so_far_ns(thread, now);
        let from_ns = ledger.booked_ns.max(cut_ns).max(unthrottled_ns);
        divide_wait(thread.slot, ledger.cpu, cut_ns, from_ns, now);
    }
}

/// Exported, as is the next, so that the verifier walks it once.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn divide_wait(slot: u32, cpu: u32, cut_ns: u64, from_ns: u64, to_ns: u64) -> u32 {
    let Some(log) = element(&CPU_LOGS, cpu) else {
        return 0;
    };
    let mut credited = 0;
    log.divide(from_ns, to_ns, |owner, ns| {
        credited = credit_wait(slot, cut_ns, owner.0, ns)
    });
    credited
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn credit_wait(slot: u32, cut_ns: u64, owner: u32, ns: u64) -> u32 {
    element(&BLAME, slot).map_or(0, |blame| {
        blame.epoch(cut_ns).waited_for.credit(Owner(owner), ns);
        1
    })
}

/// A waiting thread is moved to another CPU's queue, under the old queue's lock.
#[btf_tracepoint(function = "sched_migrate_task")]
pub fn sched_migrate_task(context: BtfTracePointContext) {
    if let Some((thread, ledger)) = Thread::existing(argument(&context, 0))
        && ledger.state == State::RUNQUEUE
        && let Some(control) = control()
    {
        let now = now();
        settle_wait(thread, ledger, control.window.last_cut(now), now);
        ledger.requeue(thread, now, argument::<u64>(&context, 1) as u32);
    }
}

/// Only here is the current task the waker. No run-queue lock is held, so this writes one word.
#[btf_tracepoint(function = "sched_waking")]
pub fn sched_waking(context: BtfTracePointContext) {
    if let Some((thread, _)) = Thread::existing(argument(&context, 0))
        && let Some(blame) = element(&BLAME, thread.slot)
    {
        blame.waker = waker();
        if sample::captures(capture::WAKERS) {
            stacks::note_waker(context.as_ptr(), thread.slot, blame.waker);
        }
    }
}

#[inline(always)]
fn waker() -> Owner {
    let Some(log) = element(&CPU_LOGS, this_cpu()) else {
        return Owner::UNKNOWN;
    };
    let current = Task::current();
    let preempt_count: u32 = if layout!(task_preempt_count) != ABSENT {
        current.preempt_count()
    } else if layout!(rq_to_preempt_count) != ABSENT {
        let rq: u64 = current.cfs_rq().load(layout!(cfs_rq_rq));
        peek(
            rq.wrapping_add(layout!(rq_to_preempt_count) as i32 as u64),
            0,
        )
    } else {
        return Owner::UNKNOWN;
    };
    match log.holder() {
        _ if log.in_timer != 0 => Owner::TIMER,
        _ if preempt_count & IN_INTERRUPT != 0 => Owner::INTERRUPT,
        Owner::IDLE => Owner::INTERRUPT,
        holder => holder,
    }
}

macro_rules! timer_hooks {
    ($($name:ident = $in_timer:literal,)*) => {$(
        #[btf_tracepoint]
        pub fn $name(_: BtfTracePointContext) {
            if let Some(log) = element(&CPU_LOGS, this_cpu()) {
                log.in_timer = $in_timer;
            }
        }
    )*};
}

timer_hooks! {
    hrtimer_expire_entry = 1,
    hrtimer_expire_exit = 0,
    timer_expire_entry = 1,
    timer_expire_exit = 0,
}
