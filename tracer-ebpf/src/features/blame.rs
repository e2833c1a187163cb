//! `run --blame`. Each function here runs just before the ledger's transition for the same event.

use aya_ebpf::cty::c_void;
use tracer_common::blame::{Owner, ThrottledWait};
use tracer_common::call::SleepKind;
use tracer_common::stacks::capture;
use tracer_common::{Ledger, State};

use super::waker::Waker;
use super::{sample, stacks};
use crate::atomic::release;
use crate::kernel::context::this_cpu;
use crate::kernel::task::Task;
use crate::maps::{BLAME, CPU_LOGS, LEDGERS, control, element};
use crate::slot::Thread;

#[inline(always)]
pub fn wake(thread: Thread, ledger: &mut Ledger, cut_ns: u64, now: u64) -> Option<()> {
    if !ledger.state.is_asleep() {
        return None;
    }
    ledger.cpu = thread.task.cpu();
    let blame = element(&BLAME, thread.slot)?;
    let waker = core::mem::replace(&mut blame.waker, Owner::UNKNOWN);
    if ledger.state != State::STOPPED {
        let ns = now.saturating_sub(ledger.booked_ns.max(cut_ns));
        let kind = usize::from(ledger.sleep_kind) % SleepKind::COUNT;
        if let Some(mut epoch) = blame.try_epoch(cut_ns)
            && epoch.woken_by.try_credit(waker, ns)
        {
            epoch.slept_on[kind] += ns;
        } else {
            core::hint::black_box(credit_sleep(thread.slot, cut_ns, waker.0, kind, ns));
        }
    }
    Some(())
}

#[inline(never)]
#[unsafe(no_mangle)]
extern "C" fn credit_sleep(slot: u32, cut_ns: u64, waker: u32, kind: usize, ns: u64) -> u32 {
    let epoch = element(&BLAME, slot).and_then(|blame| blame.epoch(cut_ns));
    epoch.map_or(0, |mut epoch| {
        epoch.slept_on[kind % SleepKind::COUNT] += ns;
        epoch.woken_by.credit(Owner(waker), ns);
        1
    })
}

/// `thread` takes `cpu` from `now`.
#[inline(always)]
pub fn hand_over(thread: Thread, ledger: &Ledger, cpu: u32, cut_ns: u64, now: u64) {
    settle_wait(thread, ledger, cut_ns, now);
    hold(thread.slot, ledger.quota.queue, false, cpu, now);
}

/// Notes who has `cpu`, and through which run queue.
#[inline(always)]
pub fn hold(slot: u32, queue: u64, is_idle: bool, cpu: u32, now: u64) {
    let nobody = if is_idle { Owner::IDLE } else { Owner::UNKNOWN };
    if let Some(log) = element(&CPU_LOGS, cpu) {
        let owner = element(&BLAME, slot).map_or(nobody, |blame| blame.owner);
        log.hand_to(owner, queue, now, release);
    }
}

/// Divides the part of a wait that is not booked yet. What a quota caused is nobody's.
#[inline(always)]
fn settle_wait(thread: Thread, ledger: &Ledger, cut_ns: u64, now: u64) {
    if ledger.state == State::RUNQUEUE {
        let from_ns = ledger.booked_ns.max(cut_ns);
        match ledger.throttled_so_far_ns(thread, now) {
            0 if try_credit_wait(thread.slot, ledger.cpu, cut_ns, from_ns, now).is_some() => 0,
            0 => divide_wait(thread.slot, ledger.cpu, cut_ns, from_ns, now),
            ns => divide_throttled_wait(thread.slot, ns, cut_ns, from_ns, now),
        };
    }
}

/// The usual case, with no call: one owner had the CPU throughout, and is known.
#[inline(always)]
fn try_credit_wait(slot: u32, cpu: u32, cut_ns: u64, from_ns: u64, to_ns: u64) -> Option<()> {
    let owner = element(&CPU_LOGS, cpu)?.holder_since(from_ns)?;
    let mut epoch = element(&BLAME, slot)?.try_epoch(cut_ns)?;
    (epoch
        .waited_for
        .try_credit(owner, to_ns.saturating_sub(from_ns)))
    .then_some(())
}

/// Exported, as are the other functions that credit, so that the verifier walks it once.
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
    let epoch = element(&BLAME, slot).and_then(|blame| blame.epoch(cut_ns));
    epoch.map_or(0, |mut epoch| {
        epoch.waited_for.credit(Owner(owner), ns);
        1
    })
}

/// A thread is moved to `cpu`. If it is waiting, that happens under its old queue's lock.
#[inline(always)]
pub fn migrate(task: Task, cpu: u32, now: u64) {
    if let Some((thread, ledger)) = Thread::existing(task)
        && ledger.state == State::RUNQUEUE
        && let Some(control) = control()
    {
        settle_wait(thread, ledger, control.window.last_cut(now), now);
        ledger.requeue(thread, now, cpu);
    }
}

/// No run-queue lock is held, so this writes one word.
#[inline(always)]
pub fn note_waker(context: *mut c_void, slot: u32, waker: Waker) {
    let (Some(blame), Some(log)) = (element(&BLAME, slot), element(&CPU_LOGS, this_cpu())) else {
        return;
    };
    blame.waker = match waker {
        Waker::Timer => Owner::TIMER,
        Waker::Current if log.holder() != Owner::IDLE => log.holder(),
        _ => Owner::INTERRUPT,
    };
    if sample::captures(capture::WAKERS) {
        stacks::note_waker(context, slot, blame.waker);
    }
}
