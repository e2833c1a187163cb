//! Sends the stack of the goroutine that the current thread has left for its own.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_common::abi::ABSENT;
use tracer_common::go::{STACK_BYTES, Stack};
use tracer_common::stacks::{Attachment, kind};

use super::attachment::{scratch, send};
use crate::kernel::read::{UserMemory, probe_read};
use crate::maps::GO_LAYOUTS;

/// `registers` is the address of the thread's `pt_regs`. It is exported, so that the verifier walks it alone.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn emit_go(
    tid: u32,
    image: u64,
    registers: u64,
    thread_pointer: u64,
    time_ns: u64,
) -> u32 {
    let Some(stack) = scratch::<Stack>() else {
        return 0;
    };
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    let Some(layout) = (unsafe { GO_LAYOUTS.get(image) }) else {
        return 0;
    };
    stack.head = Attachment {
        kind: kind::GO,
        time_ns,
        tid: tid.into(),
    };
    let g = match layout.saved_g {
        ABSENT => layout.g_in_tls(&UserMemory, thread_pointer),
        register => probe_read(registers, register),
    };
    if layout.read(&UserMemory, g, &mut stack.goroutine).is_none() {
        return 0;
    }
    let bytes = stack.goroutine.copied_bytes();
    // SAFETY: the helper accepts any address, and the verifier checks the length.
    unsafe {
        let to = stack.bytes.as_mut_ptr().cast();
        bpf_probe_read_user(to, bytes as u32, stack.goroutine.sp as *const _);
    }
    send(stack, size_of::<Stack>() - STACK_BYTES + bytes);
    1
}
