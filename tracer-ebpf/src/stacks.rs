//! `offcpu`: follows each watched thread's absences from the CPU, and samples their stacks.

use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_NOEXIST, BPF_RB_NO_WAKEUP};
use aya_ebpf::cty::c_void;
use aya_ebpf::helpers::generated::{
    bpf_get_prandom_u32, bpf_get_stack, bpf_get_task_stack, bpf_probe_read_user,
};
use tracer_common::State;
use tracer_common::abi::mark;
use tracer_common::blame::Owner;
use tracer_common::stacks::*;

use crate::atomic::increment;
use crate::config::{config, layout};
use crate::maps::{ABSENCES, SAMPLES, SITES, control, element};
use crate::requests::CensusContext;
use crate::scheduler::now;
use crate::slot::{Thread, identity};
use crate::task::{Task, peek};

/// A wakeup from a scheduler hook would cause more scheduler events, so the reader polls.
const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const MEMORY_BYTES: usize = STACK_PAGES * PAGE_BYTES;

static BLANK: Site = Site {
    budget_ns: 0,
    over_budget: 0,
    rest: [Spans {
        ns: 0,
        count: 0,
        longest_ns: 0,
    }; 2],
};

#[inline(always)]
pub fn captures(what: u32) -> bool {
    config!(stacks) & what != 0
}

#[inline(always)]
fn is_watched(slot: u32) -> bool {
    identity(slot).is_some_and(|who| {
        let is_marked = who.mark == mark::MEMBER || who.mark == mark::WATCHED;
        who.tid != 0 && (is_marked || captures(capture::EVERY_THREAD))
    })
}

#[inline(always)]
fn site(key: u64) -> Option<&'static mut Site> {
    // SAFETY: the map is preallocated, and only the site's own thread has this key.
    SITES.get_ptr_mut(key).map(|site| unsafe { &mut *site })
}

#[inline(always)]
fn site_key(thread: Thread, state: State) -> Option<u64> {
    let mix =
        |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let who = identity(thread.slot)?;
    let mut key = mix(mix(who.start_ns, who.tid.into()), state.index() as u64);
    // A thread can be preempted anywhere, so all its preemptions are one site.
    if state != State::RUNQUEUE
        && let Some(registers) = thread.task.user_registers()
    {
        key = mix(
            mix(key, registers.load(layout!(pt_regs_ip))),
            registers.load(layout!(pt_regs_sp)),
        );
    }
    Some(key)
}

/// The current thread is leaving its CPU.
#[inline(never)]
pub fn leave(context: *mut c_void, task: Task, slot: u32, state: State, now: u64) {
    let thread = Thread { task, slot };
    if state == State::DEAD || !is_watched(slot) {
        return;
    }
    let (Some(absence), Some(key)) = (element(&ABSENCES, slot), site_key(thread, state)) else {
        return;
    };
    let woke_ns = if state == State::RUNQUEUE { now } else { 0 };
    *absence = Absence {
        left_ns: now,
        woke_ns,
        site: key,
        sample: 0,
    };
    let site = site(key).or_else(|| {
        SITES
            .insert(key, &BLANK, BPF_NOEXIST.into())
            .ok()
            .and_then(|()| site(key))
    });
    // SAFETY: the helper has no preconditions.
    if let Some(weight) =
        site.and_then(|site| site.sample(now, || unsafe { bpf_get_prandom_u32() }))
    {
        absence.sample = emit(context, thread, kind::LEFT, |sample| {
            (sample.site, sample.weight, sample.state) = (key, weight, state.index() as u32);
        });
    }
}

#[inline(always)]
pub fn wake(task: Task, now: u64) {
    if let Some((thread, _)) = Thread::existing(task)
        && let Some(absence) = element(&ABSENCES, thread.slot)
        && absence.woke_ns == 0
    {
        absence.woke_ns = now;
    }
}

/// The thread in `slot` is back on a CPU.
#[inline(always)]
pub fn arrive(slot: u32, now: u64) -> Option<()> {
    let absence = element(&ABSENCES, slot).filter(|absence| absence.left_ns != 0)?;
    if absence.woke_ns == 0 {
        absence.woke_ns = now;
    }
    let back = Return {
        kind: kind::RETURN,
        absence: *absence,
        back_ns: now,
    };
    if (absence.sample == 0 || SAMPLES.output::<Return>(&back, QUIETLY).is_err())
        && let Some(site) = site(absence.site)
    {
        let spans = [
            absence.woke_ns.saturating_sub(absence.left_ns),
            now.saturating_sub(absence.woke_ns),
        ];
        for (rest, ns) in site.rest.iter_mut().zip(spans) {
            if ns > u64::from(config!(shortest_span_us)) * 1000 {
                rest.add_one(ns);
            }
        }
    }
    absence.left_ns = 0;
    Some(())
}

/// The current task, or an interrupt of it, is waking the thread in `slot`.
#[inline(never)]
pub fn note_waker(context: *mut c_void, slot: u32, waker: Owner) {
    if let Some(absence) = element(&ABSENCES, slot)
        && absence.left_ns != 0
        && absence.sample != 0
    {
        let (task, id) = (Task::current(), absence.sample);
        let is_process = waker != Owner::TIMER && waker != Owner::INTERRUPT;
        let own = Thread::existing(task).filter(|_| is_process);
        let slot = own.map_or(u32::MAX, |(thread, _)| thread.slot);
        emit(context, Thread { task, slot }, kind::WAKER, |sample| {
            (sample.id, sample.waker) = (id, waker)
        });
    }
}

/// Samples each watched thread that is off its CPU, and was not sampled when it left.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
pub fn find_absent(context: &CensusContext) -> i32 {
    let task = context.task;
    if task.address() != 0
        && !task.is_on_cpu()
        && let Some((thread, ledger)) = Thread::existing(task)
        && let Some(absence) = element(&ABSENCES, thread.slot)
        && (absence.left_ns == 0 || absence.sample == 0)
        && is_watched(thread.slot)
    {
        let state = ledger.state;
        if absence.left_ns == 0 {
            absence.woke_ns = if state == State::RUNQUEUE {
                ledger.entered_ns
            } else {
                0
            };
            absence.site = site_key(thread, state).unwrap_or(0);
            absence.left_ns = ledger.entered_ns.max(1);
        }
        let key = absence.site;
        absence.sample = emit(core::ptr::null_mut(), thread, kind::FOUND, |sample| {
            (sample.site, sample.weight, sample.state) = (key, 1, state.index() as u32);
        });
    }
    0
}

/// Sends a thread's stacks to the reader. Returns the sample's id, or 0 if the ring is full.
/// A thread with no slot gives its kernel stack alone.
#[inline(always)]
fn emit(context: *mut c_void, thread: Thread, kind: u64, finish: impl FnOnce(&mut Sample)) -> u64 {
    let is_current = kind != kind::FOUND;
    let has_memory = is_current && captures(capture::USER_MEMORY);
    let Some(control) = control() else { return 0 };
    let size = size_of::<Sample>() + if has_memory { MEMORY_BYTES } else { 0 };
    let Some(mut record) = SAMPLES.reserve_bytes(size, 0) else {
        increment(&mut control.losses.samples);
        return 0;
    };
    let start = record.as_mut_ptr();
    // SAFETY: the record is aligned and large enough, and any bytes are a valid sample.
    let sample = unsafe { &mut *start.cast::<Sample>() };
    let id = increment(&mut control.samples) + 1;
    (sample.kind, sample.id, sample.time_ns) = (kind, id, now());
    (sample.pid, sample.registers.ip, sample.memory_bytes) = (0, 0, 0);
    let depth = |bytes: i64| bytes.max(0) as u32 / 8;
    let (kernel, room) = (
        sample.kernel.as_mut_ptr().cast(),
        size_of_val(&sample.kernel) as u32,
    );
    // SAFETY: each helper writes at most `room` bytes, or one page within the record.
    unsafe {
        sample.kernel_depth = match captures(capture::KERNEL) {
            false => 0,
            true if is_current => depth(bpf_get_stack(context, kernel, room, 0)),
            true => depth(bpf_get_task_stack(thread.task.as_ptr(), kernel, room, 0)),
        };
        sample.user_depth = 0;
        if describe(sample, thread) && is_current {
            if captures(capture::USER_FRAME_POINTERS) {
                let user = sample.user.as_mut_ptr().cast();
                sample.user_depth =
                    depth(bpf_get_stack(context, user, room, BPF_F_USER_STACK.into()));
            }
            let mut from = sample.registers.sp & !(PAGE_BYTES as u64 - 1);
            for page in (0..STACK_PAGES).take_while(|_| has_memory) {
                let to = start.add(size_of::<Sample>() + page * PAGE_BYTES);
                if bpf_probe_read_user(to.cast(), PAGE_BYTES as u32, from as *const _) != 0 {
                    break;
                }
                from += PAGE_BYTES as u64;
                sample.memory_bytes += PAGE_BYTES as u64;
            }
        }
    }
    finish(sample);
    record.submit(QUIETLY);
    id
}

/// Says who the thread is. Returns whether it has a user side.
#[inline(always)]
fn describe(sample: &mut Sample, thread: Thread) -> bool {
    let Some(who) = identity(thread.slot) else {
        return false;
    };
    (sample.tid, sample.pid, sample.comm) = (who.tid, who.pid, who.comm);
    (sample.start_ns, sample.process_start_ns) = (who.start_ns, who.process_start_ns);
    let Some(registers) = thread.task.user_registers() else {
        return false;
    };
    let read = |offset| peek::<u64>(registers.address(), offset);
    sample.registers = Registers {
        ip: read(layout!(pt_regs_ip)),
        sp: read(layout!(pt_regs_sp)),
        fp: read(layout!(pt_regs_fp)),
        link: read(layout!(pt_regs_link)),
        system_call: read(layout!(pt_regs_system_call)),
        first_argument: read(layout!(pt_regs_first_argument)),
    };
    true
}
