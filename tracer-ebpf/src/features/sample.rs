//! Copies a thread's stacks into the ring of samples.

use core::hint::black_box;

use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_RB_NO_WAKEUP};
use aya_ebpf::cty::c_void;
use aya_ebpf::helpers::generated::{
    bpf_get_stack, bpf_get_task_stack, bpf_probe_read_kernel, bpf_probe_read_user,
};
use tracer_common::stacks::{DEEP_STACK_PAGES, PAGE_BYTES, STACK_PAGES, Sample, capture, kind};

use super::go::emit_go;
use super::python::{emit_python, find_python_thread};
use super::v8::{begin_v8, emit_v8};
use crate::atomic::increment;
use crate::config::{config, layout};
use crate::kernel::context::now;
use crate::kernel::read::{Typed, probe_read};
use crate::kernel::task::{Task, registers_on};
use crate::maps::{LEDGERS, SAMPLES, control, element};
use crate::slot::{Thread, identity};

/// A wakeup from a scheduler hook would cause more scheduler events, so the reader polls.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;

#[inline(always)]
pub fn captures(what: u32) -> bool {
    config!(stacks) & what != 0
}

/// Sends a thread's stacks to the reader. Returns the sample's id, or 0 if the ring is full.
/// A thread with no slot gives its kernel stack alone.
#[inline(always)]
pub fn emit(
    context: *mut c_void,
    thread: Thread,
    kind: u64,
    finish: impl FnOnce(&mut Sample),
) -> u64 {
    let registers = thread.task.user_registers().map_or(0, Typed::number);
    let user = User::of(thread.slot, thread.task.address(), registers);
    write(context, thread.slot, Some(thread.task), &user, kind, finish)
}

/// The same for a sleeping thread that is known only by its slot. It has no kernel stack.
#[inline(always)]
pub fn emit_asleep(context: *mut c_void, slot: u32, site: u32) -> Option<u64> {
    let ledger = element(&LEDGERS, slot)?;
    let stack: u64 = probe_read(ledger.task, layout!(task_stack));
    let user = User::of(slot, ledger.task, registers_on(stack));
    Some(write(context, slot, None, &user, kind::FOUND, |sample| {
        (sample.site, sample.state) = (site.into(), ledger.state.index() as u32);
    }))
}

#[inline(always)]
fn write(
    context: *mut c_void,
    slot: u32,
    task: Option<Task>,
    user: &User,
    kind: u64,
    finish: impl FnOnce(&mut Sample),
) -> u64 {
    let Some(control) = control() else { return 0 };
    let (is_current, time_ns) = (kind != kind::FOUND, now());
    let (user, mut pages) = (Some(user).filter(|user| user.registers != 0), 0);
    if let Some(user) = &user
        && is_current
        && captures(capture::USER_MEMORY | capture::USER_FRAME_POINTERS)
    {
        user.emit_attachments(slot, time_ns);
        if captures(capture::USER_MEMORY) {
            pages = user.stack_pages();
        }
    }
    let Some(mut record) = SAMPLES.reserve_bytes(size_of::<Sample>() + pages * PAGE_BYTES, 0)
    else {
        increment(&mut control.losses.samples);
        return 0;
    };
    let start = record.as_mut_ptr();
    // SAFETY: the record is aligned and large enough, and any bytes are a valid sample.
    let sample = unsafe { &mut *start.cast::<Sample>() };
    if let Some(user) = &user {
        let last_byte = user.last_byte();
        for page in 0..pages {
            let from = unless_past(user.first_page() + (page * PAGE_BYTES) as u64, last_byte);
            // SAFETY: the page is within the record. One of locals that was never touched reads as zeros.
            unsafe {
                let to = start.add(size_of::<Sample>() + page * PAGE_BYTES);
                bpf_probe_read_user(to.cast(), PAGE_BYTES as u32, from as *const _);
            }
        }
    }
    let id = increment(&mut control.samples) + 1;
    (sample.kind, sample.id, sample.time_ns) = (kind, id, time_ns);
    (sample.pid, sample.registers.ip, sample.user_depth) = (0, 0, 0);
    sample.is_32_bit =
        u32::from(user.is_none() && task.is_some_and(|task| !task.is_kernel_thread()));
    if let Some(who) = identity(slot) {
        (sample.tid, sample.pid, sample.comm) = (who.tid, who.pid, who.comm);
        (sample.start_ns, sample.process_start_ns) = (who.start_ns, who.process_start_ns);
        sample.slot = slot;
    }
    let depth = |bytes: i64| bytes.max(0) as u32 / 8;
    let (kernel, room) = (
        sample.kernel.as_mut_ptr().cast(),
        size_of_val(&sample.kernel) as u32,
    );
    // SAFETY: each helper writes at most `room` bytes.
    unsafe {
        sample.kernel_depth = match task.filter(|_| captures(capture::KERNEL)) {
            None => 0,
            Some(_) if is_current => depth(bpf_get_stack(context, kernel, room, 0)),
            Some(task) => depth(bpf_get_task_stack(task.as_ptr(), kernel, room, 0)),
        };
        if let Some(user) = &user {
            user.describe(sample);
            // Even with a copy: frame pointers may lead from one of a thread's stacks to another.
            if is_current && captures(capture::USER_MEMORY | capture::USER_FRAME_POINTERS) {
                let to = sample.user.as_mut_ptr().cast();
                sample.user_depth =
                    depth(bpf_get_stack(context, to, room, BPF_F_USER_STACK.into()));
            }
        }
    }
    finish(sample);
    record.submit(QUIETLY);
    id
}

/// The first of two tops of a stack, if it is near enough. This and the next are exported, so that their branches don't multiply the verifier's paths.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn last_copied_byte(first_page: u64, top: u64, other_top: u64) -> u64 {
    let bytes = (top.wrapping_sub(first_page)).min(other_top.wrapping_sub(first_page));
    first_page.wrapping_add(match bytes < (DEEP_STACK_PAGES * PAGE_BYTES) as u64 {
        true => bytes,
        false => (STACK_PAGES * PAGE_BYTES) as u64 - 1,
    })
}

/// The record of a deep stack has one size. What is past the stack's top is read from address 0, which gives zeros.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn unless_past(page: u64, last_byte: u64) -> u64 {
    if page > last_byte { 0 } else { page }
}

/// A thread's side in user space.
struct User {
    tid: u32,
    /// The address of its `pt_regs`, or 0 if it has no such side. An `Option` would leave words undefined, which the verifier refuses.
    registers: u64,
    sp: u64,
    thread_pointer: u64,
    /// The top of the first thread's stack.
    start_stack: u64,
    image: u64,
}

impl User {
    #[inline(always)]
    fn of(slot: u32, task: u64, registers: u64) -> Self {
        let who = identity(slot);
        let mm = probe_read(task, layout!(task_mm));
        let start_stack = probe_read::<u64>(mm, layout!(mm_start_stack));
        Self {
            tid: who.as_ref().map_or(0, |who| who.tid),
            registers: who.map_or(0, |_| registers),
            sp: probe_read(registers, layout!(pt_regs_sp)),
            thread_pointer: probe_read(task, layout!(task_thread_pointer)),
            start_stack,
            image: start_stack ^ probe_read::<u64>(mm, layout!(mm_start_code)).rotate_left(24),
        }
    }

    #[inline(always)]
    fn first_page(&self) -> u64 {
        self.sp & !(PAGE_BYTES as u64 - 1)
    }

    /// The last address that is copied. That is the top of its stack, above which a libc puts each later thread's TLS.
    #[inline(always)]
    fn last_byte(&self) -> u64 {
        last_copied_byte(self.first_page(), self.start_stack, self.thread_pointer)
    }

    /// Each runtime's does nothing unless the reader has found that runtime in the process.
    #[inline(always)]
    fn emit_attachments(&self, slot: u32, time_ns: u64) {
        let (tid, image, registers) = (self.tid, self.image, self.registers);
        let state = find_python_thread(slot, image, self.thread_pointer);
        // Each result is kept, or LLVM would drop it and the verifier would miss it.
        black_box(emit_python(tid, image, state, time_ns));
        let has_begun = begin_v8(tid, image, registers, time_ns);
        black_box(emit_v8(has_begun, registers, self.last_byte()));
        if captures(capture::USER_MEMORY) {
            black_box(emit_go(tid, image, registers, self.thread_pointer, time_ns));
        }
    }

    #[inline(always)]
    fn stack_pages(&self) -> usize {
        let bytes = self.last_byte().wrapping_sub(self.first_page());
        // A record's size must be a constant on each of the verifier's paths, so no arithmetic may replace this loop.
        (1..=STACK_PAGES)
            .find(|pages| black_box(bytes) < (pages * PAGE_BYTES) as u64)
            .unwrap_or(DEEP_STACK_PAGES)
    }

    #[inline(always)]
    fn describe(&self, sample: &mut Sample) {
        (sample.image, sample.thread_pointer) = (self.image, self.thread_pointer);
        let read = |offset| probe_read::<u64>(self.registers, offset);
        let registers = &mut sample.registers;
        (registers.ip, registers.sp) = (read(layout!(pt_regs_ip)), self.sp);
        registers.system_call = read(layout!(pt_regs_system_call));
        registers.first_argument = read(layout!(pt_regs_first_argument));
        let size = layout!(pt_regs_ip).max(layout!(pt_regs_sp)) + 8;
        // SAFETY: the size is a constant to the verifier, which checks it against the record.
        unsafe {
            bpf_probe_read_kernel(
                registers.saved.as_mut_ptr().cast(),
                size,
                self.registers as *const _,
            )
        };
    }
}
