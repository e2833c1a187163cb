//! `run --slow`: keeps each thread's [`Watchdog`], tells the reader of long episodes, and takes the few stacks that they need.

use aya_ebpf::EbpfContext;
use aya_ebpf::cty::c_void;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use tracer_common::State;
use tracer_common::abi::mark;
use tracer_common::call::Call;
use tracer_common::event_log::Object;
use tracer_common::stacks::kind;
use tracer_common::watchdog::{
    BusyPeriod, LONGEST_FOLLOWED_NS, Opening, Overrun, Watchdog, long_ns,
};

use super::event_log::{self, send};
use super::sample::{emit, emit_asleep};
use super::stacks::is_watched;
use crate::atomic::take;
use crate::config::config;
use crate::kernel::context::{argument, now};
use crate::kernel::task::Task;
use crate::maps::{WATCHDOGS, control, element};
use crate::slot::{Thread, identity};

/// A thread younger than this leaves the last of the routine samples to older ones.
const YOUNG_NS: u64 = 1_000_000_000;
const KEPT_FOR_OLDER: u64 = 8;

#[inline(always)]
fn slow_ns() -> u64 {
    u64::from(config!(slow_us)) * 1000
}

#[inline(always)]
fn of(slot: u32) -> Option<&'static mut Watchdog> {
    element(&WATCHDOGS, slot)
}

/// A thread that is made just after a client came is made for that client.
#[inline(always)]
pub fn birth(slot: u32, creator: u32, now: u64) {
    if let (Some(own), Some(creators)) = (of(slot), of(creator))
        && creators.opening == Opening::SERVED
        && creators.period(now).ns() < long_ns(slow_ns())
    {
        own.opening = Opening::SERVED;
    }
}

/// It is another program now, or its stacks have come to be wanted.
#[inline(always)]
pub fn forget_sites(slot: u32, has_called_exec: bool) {
    if let Some(watchdog) = of(slot) {
        watchdog.sampled = [0; 2];
        if has_called_exec {
            watchdog.opening = Opening::UNSEEN;
        }
    }
}

/// Whether the first of two threads is known to be watched, and the second is not. It reads no cold slot.
#[inline(always)]
pub fn may_involve(sleeper: u32, waker: u32) -> bool {
    let is_watched = |slot| of(slot).is_some_and(|watchdog| watchdog.is_watched());
    !is_watched(waker) && is_watched(sleeper)
}

/// The current thread, which has a side in user space, is falling asleep.
#[inline(always)]
pub fn leave(context: *mut c_void, thread: Thread, now: u64, site: u32, call: Call, state: State) {
    if let Some(watchdog) = of(thread.slot) {
        watchdog.fall_asleep(now, site, call, state);
        if config!(stacks) != 0 && !watchdog.is_sampled() {
            sample_new_site(context, thread.task, thread.slot, state, now);
        }
    }
}

#[cold]
#[inline(never)]
fn sample_new_site(context: *mut c_void, task: Task, slot: u32, state: State, now: u64) {
    let (Some(watchdog), Some(control), Some(who)) = (of(slot), control(), identity(slot)) else {
        return;
    };
    if !is_watched(slot) {
        return watchdog.set_sampled();
    }
    watchdog.set_watched();
    let credit = &mut control.credit;
    let is_young = now < who.opened_ns + YOUNG_NS;
    let kept = if is_young { KEPT_FOR_OLDER } else { 0 };
    let stock = match credit.routine > kept {
        true => &mut credit.routine,
        false if credit.is_alert != 0 || is_long(watchdog, now) => &mut credit.urgent,
        false => return,
    };
    if *stock != 0 && take(stock, 1) != 0 {
        let id = emit(context, Thread { task, slot }, kind::LEFT, |sample| {
            (sample.site, sample.state) = (watchdog.site.into(), state.index() as u32);
        });
        if id != 0 {
            watchdog.set_sampled();
        }
    }
}

#[inline(always)]
fn is_long(watchdog: &Watchdog, now: u64) -> bool {
    let ns = now.saturating_sub(watchdog.began_ns);
    watchdog.opening != Opening::UNSEEN && long_ns(slow_ns()) <= ns && ns < LONGEST_FOLLOWED_NS
}

/// Whether the running thread that a timer has found is to be sampled.
#[inline(always)]
pub fn wants_tick(slot: u32) -> bool {
    let (Some(watchdog), Some(control)) = (of(slot), control()) else {
        return false;
    };
    (control.credit.is_alert != 0 || is_long(watchdog, now()))
        && take(&mut control.credit.urgent, 1) != 0
}

/// `sleeper` is being woken, by `socket` if by one. Returns whether its sleep was long.
#[inline(always)]
pub fn wake(sleeper: Thread, now: u64, socket: Object, sent_ns: u64) -> bool {
    let Some(watchdog) = of(sleeper.slot).filter(|watchdog| watchdog.left_ns != 0) else {
        return false;
    };
    let is_long = now.saturating_sub(watchdog.left_ns) >= long_ns(slow_ns());
    if is_long {
        event_log::recall_sleep(sleeper.task, sleeper.slot, watchdog.left_ns, now);
    }
    if let Some(period) = watchdog.wake(now, socket, sent_ns) {
        end(sleeper.slot, period);
    }
    is_long
}

/// The thread in `slot` is back on a CPU. Its wakeup may have come before it had left.
#[inline(always)]
pub fn arrive(slot: u32, now: u64) {
    if let Some(watchdog) = of(slot).filter(|watchdog| watchdog.left_ns != 0)
        && let Some(period) = watchdog.wake(now, Object::NONE, 0)
    {
        end(slot, period);
    }
}

#[inline(always)]
pub fn die(slot: u32, now: u64) {
    if let Some(watchdog) = of(slot).filter(|watchdog| watchdog.opening != Opening::UNSEEN) {
        end(slot, watchdog.begin(now, now, Opening::UNSEEN));
    }
}

#[inline(always)]
fn end(slot: u32, period: BusyPeriod) {
    if period.ns() >= slow_ns() {
        tell(slot, period.from_ns, period.to_ns, period.opening);
    }
}

/// A process that is selected by its name may not have been marked yet.
#[cold]
#[inline(never)]
fn tell(slot: u32, from_ns: u64, to_ns: u64, opening: Opening) {
    if let Some(who) = identity(slot).filter(|who| who.tid != 0)
        && (opening != Opening::UNSEEN || who.mark != mark::NONE || config!(watches_all) != 0)
    {
        send(|overrun: &mut Overrun| {
            (overrun.kind, overrun.opening) = (kind::OVERRUN, opening);
            (overrun.from_ns, overrun.to_ns) = (from_ns, to_ns);
            (overrun.tid, overrun.pid, overrun.mark) = (who.tid, who.pid, who.mark);
            overrun.comm = who.comm;
        });
    }
}

/// Samples the sleeping thread in a slot.
#[raw_tracepoint]
pub fn sample_sleeper(context: RawTracePointContext) {
    let slot = argument::<u64>(&context, 0) as u32;
    if let Some(watchdog) = of(slot) {
        emit_asleep(context.as_ptr(), slot, watchdog.site);
    }
}
