//! Copies a thread's stacks into the ring of samples.

use aya_ebpf::bindings::{BPF_F_USER_STACK, BPF_RB_NO_WAKEUP};
use aya_ebpf::cty::c_void;
use aya_ebpf::helpers::generated::{bpf_get_stack, bpf_get_task_stack, bpf_probe_read_user};
use tracer_common::stacks::{PAGE_BYTES, Registers, STACK_PAGES, Sample, capture, kind};

use crate::atomic::increment;
use crate::config::{config, layout};
use crate::kernel::context::now;
use crate::kernel::task::probe_read;
use crate::maps::{SAMPLES, control};
use crate::slot::{Thread, identity};

/// A wakeup from a scheduler hook would cause more scheduler events, so the reader polls.
pub const QUIETLY: u64 = BPF_RB_NO_WAKEUP as u64;
const MEMORY_BYTES: usize = STACK_PAGES * PAGE_BYTES;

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
                // A page of locals that was never touched can't be read, but those above it can.
                if bpf_probe_read_user(to.cast(), PAGE_BYTES as u32, from as *const _) == 0 {
                    sample.memory_bytes = ((page + 1) * PAGE_BYTES) as u64;
                }
                from += PAGE_BYTES as u64;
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
    let read = |offset| probe_read::<u64>(registers.address(), offset);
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
