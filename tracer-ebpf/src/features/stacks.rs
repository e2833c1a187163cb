//! Samples each watched thread's stacks, as it leaves its CPU and on a timer.

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::cty::c_void;
use aya_ebpf::helpers::generated::bpf_get_prandom_u32;
use aya_ebpf::macros::perf_event;
use aya_ebpf::programs::PerfEventContext;
use tracer_common::State;
use tracer_common::abi::Mode;
use tracer_common::blame::Owner;
use tracer_common::stacks::{BRIEF_NS, CallSite, OffCpuSpan, Spans, SwitchIn, kind};

use super::sample::{QUIETLY, emit};
use super::watchdog;
use crate::atomic::increment;
use crate::config::{config, mode};
use crate::kernel::context::TaskScanContext;
use crate::kernel::site::site_key_at;
use crate::kernel::task::Task;
use crate::maps::{OFF_CPU_SPANS, SAMPLES, SITES, control, element};
use crate::slot::{Thread, identity, wait_context};

static BLANK: CallSite = CallSite {
    budget_ns: 0,
    over_budget: 0,
    rest: [Spans {
        ns: 0,
        count: 0,
        longest_ns: 0,
    }; 2],
};

#[inline(always)]
pub fn is_watched(slot: u32) -> bool {
    identity(slot).is_some_and(|who| who.is_watched(config!(watches_all) != 0))
}

#[inline(always)]
fn site(key: u64) -> Option<&'static mut CallSite> {
    // SAFETY: the map is preallocated, and only the site's own thread has this key.
    SITES.get_ptr_mut(key).map(|site| unsafe { &mut *site })
}

#[inline(always)]
fn site_key(task: Task, state: State) -> u64 {
    site_key_at(
        task,
        state,
        task.user_registers().filter(|_| state.is_asleep()),
    )
}

/// The current thread is leaving its CPU.
#[inline(never)]
pub fn leave(context: *mut c_void, task: Task, slot: u32, state: State, now: u64) {
    let thread = Thread { task, slot };
    if !is_watched(slot) {
        return;
    }
    let Some(off_cpu) = element(&OFF_CPU_SPANS, slot) else {
        return;
    };
    if off_cpu.left_ns != 0 {
        arrive_unseen(slot, off_cpu.woke_ns, now);
    }
    if state == State::DEAD {
        return;
    }
    let key = site_key(task, state);
    let woke_ns = if state == State::RUNQUEUE { now } else { 0 };
    *off_cpu = OffCpuSpan {
        left_ns: now,
        woke_ns,
        site: key,
        sample: 0,
    };
    let blank: &CallSite = &BLANK;
    let site = site(key).or_else(|| {
        SITES.insert(key, blank, BPF_NOEXIST.into()).ok()?;
        site(key)
    });
    if site.is_none()
        && let Some(control) = control()
    {
        increment(&mut control.losses.sites);
    }
    // SAFETY: the helper has no preconditions.
    let random = || unsafe { bpf_get_prandom_u32() };
    let weight = site.and_then(|site| match mode() {
        Mode::PROFILE => site.sample(now, random),
        _ => site.sample_sparsely(now, random).then_some(1),
    });
    if let Some(weight) = weight {
        off_cpu.sample = emit(context, thread, kind::LEFT, |sample| {
            (sample.site, sample.weight, sample.state) = (key, weight, state.index() as u32);
        });
    }
}

/// The kernel didn't deliver the switch that ended a span. The span keeps its stack, up to its wakeup if that was seen.
#[cold]
#[inline(never)]
fn arrive_unseen(slot: u32, woke_ns: u64, now: u64) {
    arrive(slot, if woke_ns == 0 { now } else { woke_ns });
}

#[inline(always)]
pub fn wake(slot: u32, now: u64) {
    if let Some(off_cpu) = element(&OFF_CPU_SPANS, slot)
        && off_cpu.woke_ns == 0
    {
        off_cpu.woke_ns = now;
    }
}

/// The thread in `slot` is back on a CPU.
#[inline(always)]
pub fn arrive(slot: u32, now: u64) -> Option<()> {
    let off_cpu = element(&OFF_CPU_SPANS, slot).filter(|off_cpu| off_cpu.left_ns != 0)?;
    // The event log has every span.
    if mode().has_log() {
        off_cpu.left_ns = 0;
        return None;
    }
    if off_cpu.woke_ns == 0 {
        off_cpu.woke_ns = now;
    }
    let back = SwitchIn {
        kind: kind::SWITCH_IN,
        off_cpu: *off_cpu,
        back_ns: now,
    };
    let is_brief = now.saturating_sub(off_cpu.left_ns) < BRIEF_NS;
    let is_reported =
        (off_cpu.sample != 0 || !is_brief) && SAMPLES.output::<SwitchIn>(&back, QUIETLY).is_ok();
    if !is_reported
        && is_brief
        && let Some(site) = site(off_cpu.site)
    {
        let spans = [
            off_cpu.woke_ns.saturating_sub(off_cpu.left_ns),
            now.saturating_sub(off_cpu.woke_ns),
        ];
        for (rest, ns) in site.rest.iter_mut().zip(spans) {
            if ns > u64::from(config!(shortest_span_us)) * 1000 {
                rest.add_one(ns);
            }
        }
    }
    off_cpu.left_ns = 0;
    Some(())
}

/// The current task, or an interrupt of it, is waking the thread in `slot`.
#[inline(never)]
pub fn note_waker(context: *mut c_void, slot: u32, waker: Owner) {
    if let Some(off_cpu) = element(&OFF_CPU_SPANS, slot)
        && off_cpu.left_ns != 0
        && off_cpu.sample != 0
    {
        let (task, id) = (Task::current(), off_cpu.sample);
        let is_process = waker != Owner::TIMER && waker != Owner::INTERRUPT;
        let own = Thread::existing(task).filter(|_| is_process);
        let slot = own.map_or(u32::MAX, |(thread, _)| thread.slot);
        emit(context, Thread { task, slot }, kind::WAKER, |sample| {
            (sample.id, sample.waker) = (id, waker)
        });
    }
}

/// The timer has interrupted the current thread.
#[perf_event]
pub fn sample_running(context: PerfEventContext) -> u32 {
    if let Some((thread, _)) = Thread::existing(Task::current())
        && is_watched(thread.slot)
        && (mode() != Mode::SLOW || watchdog::wants_tick(thread.slot))
    {
        let key = site_key(thread.task, State::RUN);
        emit(context.as_ptr(), thread, kind::RUNNING, |sample| {
            (sample.site, sample.weight, sample.state) = (key, 1, State::RUN.index() as u32);
            sample.is_stalled = wait_context(thread.slot)
                .is_some_and(|it| it.reclaim.is_running())
                .into();
        });
    }
    0
}

/// The same for the timer of `run --profile`.
#[perf_event]
pub fn sample_standing(context: PerfEventContext) -> u32 {
    if let Some((thread, _)) = Thread::existing(Task::current())
        && is_watched(thread.slot)
    {
        emit(context.as_ptr(), thread, kind::STANDING, |sample| {
            sample.state = State::RUN.index() as u32;
        });
    }
    0
}

/// Samples each watched thread that is off its CPU, and was not sampled when it left.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn find_off_cpu(context: &TaskScanContext) -> i32 {
    let task = context.task;
    if task.address() != 0
        && !task.is_on_cpu()
        && let Some((thread, ledger)) = Thread::existing(task)
        && let Some(off_cpu) = element(&OFF_CPU_SPANS, thread.slot)
        && (off_cpu.left_ns == 0 || off_cpu.sample == 0)
        && control().is_some_and(|control| ledger.entered_ns <= control.find_until_ns)
        && is_watched(thread.slot)
    {
        let state = ledger.state;
        if off_cpu.left_ns == 0 {
            off_cpu.woke_ns = if state == State::RUNQUEUE {
                ledger.entered_ns
            } else {
                0
            };
            off_cpu.site = site_key(task, state);
            off_cpu.left_ns = ledger.entered_ns.max(1);
        }
        let (key, left_ns) = (off_cpu.site, off_cpu.left_ns);
        let id = emit(core::ptr::null_mut(), thread, kind::FOUND, |sample| {
            (sample.site, sample.weight, sample.state) = (key, 1, state.index() as u32);
        });
        // The thread may have run meanwhile, and the sample must not name its next span.
        // SAFETY: the reference is valid.
        if unsafe { core::ptr::read_volatile(&off_cpu.left_ns) } == left_ns {
            off_cpu.sample = id;
        }
    }
    0
}
