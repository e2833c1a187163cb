//! `run --blame`. Each function here runs just before the ledger's transition for the same event.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;
use tracer_common::abi::{ABSENT, NO_SLOT};
use tracer_common::blame::{Owner, SleepKind, ThrottledWait};
use tracer_common::stacks::capture;
use tracer_common::{Ledger, State};

use super::{sample, stacks};
use crate::atomic::release;
use crate::config::layout;
use crate::kernel::context::{argument, now, this_cpu};
use crate::kernel::task::{Task, probe_read};
use crate::maps::{BLAME, CPU_LOGS, LEDGERS, control, element};
use crate::slot::Thread;

/// In `preempt_count`: a softirq is being served, or a hard interrupt or an NMI is.
const IN_INTERRUPT: u32 = 0x7fff_0100;

#[inline(always)]
pub fn wake(task: Task, cut_ns: u64, now: u64) -> Option<()> {
    let (thread, ledger) = Thread::existing(task)?;
    if !ledger.state.is_asleep() {
        return None;
    }
    ledger.cpu = task.cpu();
    let blame = element(&BLAME, thread.slot)?;
    let waker = core::mem::replace(&mut blame.waker, Owner::UNKNOWN);
    if ledger.state != State::STOPPED {
        let ns = now.saturating_sub(ledger.booked_ns.max(cut_ns));
        let epoch = blame.epoch(cut_ns);
        epoch.slept_on[usize::from(ledger.sleep_kind) % SleepKind::COUNT] += ns;
        epoch.woken_by.credit(waker, ns);
    }
    Some(())
}

/// `next` takes `cpu` from `now`.
#[inline(always)]
pub fn hand_over(next: Task, cpu: u32, cut_ns: u64, now: u64) {
    let (is_idle, mut slot, mut queue) = (next.kernel_tid() == 0, NO_SLOT, 0);
    if !is_idle && let Some((thread, ledger)) = Thread::existing(next) {
        settle_wait(thread, ledger, cut_ns, now);
        (slot, queue) = (thread.slot, ledger.quota.queue);
    }
    hold(slot, queue, is_idle, cpu, now);
}

/// Notes who has `cpu`, and through which run queue.
#[inline(always)]
pub fn hold(slot: u32, queue: u64, is_idle: bool, cpu: u32, now: u64) {
    let nobody = if is_idle { Owner::IDLE } else { Owner::UNKNOWN };
    if let Some(log) = element(&CPU_LOGS, cpu) {
        let owner = element(&BLAME, slot).map_or(nobody, |blame| blame.owner);
        log.hand_to(owner, queue, now, release);
        log.in_timer = 0;
    }
}

/// Divides the part of a wait that is not booked yet. What a quota caused is nobody's.
#[inline(always)]
fn settle_wait(thread: Thread, ledger: &Ledger, cut_ns: u64, now: u64) {
    if ledger.state == State::RUNQUEUE {
        let from_ns = ledger.booked_ns.max(cut_ns);
        match ledger.throttled_so_far_ns(thread, now) {
            0 => divide_wait(thread.slot, ledger.cpu, cut_ns, from_ns, now),
            ns => divide_throttled_wait(thread.slot, ns, cut_ns, from_ns, now),
        };
    }
}

/// Exported, as are the next three, so that the verifier walks it once.
#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn divide_wait(slot: u32, cpu: u32, cut_ns: u64, from_ns: u64, to_ns: u64) -> u32 {
    let Some(log) = element(&CPU_LOGS, cpu) else {
        return 0;
    };
    let mut credited = 0;
    log.divide(from_ns, to_ns, |owner, _, ns| {
        credited = credit_wait(slot, cut_ns, owner.0, ns)
    });
    credited
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn divide_throttled_wait(
    slot: u32,
    throttled_ns: u64,
    cut_ns: u64,
    from_ns: u64,
    to_ns: u64,
) -> u32 {
    let (Some(ledger), Some(here)) = (element(&LEDGERS, slot), element(&CPU_LOGS, this_cpu()))
    else {
        return 0;
    };
    let Some(log) = element(&CPU_LOGS, ledger.cpu) else {
        return 0;
    };
    // Of a wait that began before the cut, some of the throttle may be from then too.
    let throttled_ns = throttled_ns.saturating_sub(from_ns.saturating_sub(ledger.booked_ns));
    let unthrottled_ns = to_ns.saturating_sub(from_ns).saturating_sub(throttled_ns);
    here.throttled_wait = ThrottledWait::new(ledger.quota.queue, unthrottled_ns);
    let mut credited = 0;
    for pass in [0, SECOND_PASS] {
        log.divide(from_ns, to_ns, |owner, tag, ns| {
            credited = credit_throttled_wait(slot, cut_ns, owner.0, pass | u64::from(tag), ns);
        });
    }
    credited + credit_wait(slot, cut_ns, Owner::IDLE.0, here.throttled_wait.left_ns)
}

/// It goes with the tag, since a function has at most five arguments.
const SECOND_PASS: u64 = 1 << 32;

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn credit_throttled_wait(slot: u32, cut_ns: u64, owner: u32, tag: u64, ns: u64) -> u32 {
    let ns = element(&CPU_LOGS, this_cpu()).map_or(0, |here| match tag & SECOND_PASS {
        0 => here.throttled_wait.own(tag as u32, ns),
        _ => here.throttled_wait.foreign(Owner(owner), tag as u32, ns),
    });
    if ns == 0 {
        0
    } else {
        credit_wait(slot, cut_ns, owner, ns)
    }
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
        probe_read(
            rq.wrapping_add(layout!(rq_to_preempt_count) as i32 as u64),
            0,
        )
    } else if log.in_irq | log.in_softirq != 0 {
        IN_INTERRUPT
    } else {
        0
    };
    match log.holder() {
        _ if log.in_timer != 0 => Owner::TIMER,
        _ if preempt_count & IN_INTERRUPT != 0 => Owner::INTERRUPT,
        Owner::IDLE => Owner::INTERRUPT,
        holder => holder,
    }
}

macro_rules! flag_hooks {
    ($($name:ident: $flag:ident = $value:literal,)*) => {$(
        #[btf_tracepoint]
        pub fn $name(_: BtfTracePointContext) {
            if let Some(log) = element(&CPU_LOGS, this_cpu()) {
                log.$flag = $value;
            }
        }
    )*};
}

flag_hooks! {
    hrtimer_expire_entry: in_timer = 1,
    hrtimer_expire_exit: in_timer = 0,
    timer_expire_entry: in_timer = 1,
    timer_expire_exit: in_timer = 0,
    irq_handler_entry: in_irq = 1,
    irq_handler_exit: in_irq = 0,
    softirq_entry: in_softirq = 1,
    softirq_exit: in_softirq = 0,
}
