//! What a thread sleeps on, from the system call that it is in.

use tracer_common::call::{Call, SleepKind};

use super::read::Typed;
use super::task::Task;
use crate::config::{CALLS, layout};

#[inline(always)]
pub fn call(task: Task) -> Call {
    task.user_registers().map_or(Call::default(), call_in)
}

/// `registers` are those that a thread had in user space.
#[inline(always)]
pub fn call_in(registers: Typed) -> Call {
    match registers.load(layout!(pt_regs_system_call)) {
        // A fault or an interrupt brought it into the kernel.
        u32::MAX => Call::new(SleepKind::PageFault, 0),
        // SAFETY: a reference is valid to read, and the compiler must not assume the table's contents.
        number => Call(
            (CALLS.get(widened(number)))
                .map_or(0, |call| unsafe { core::ptr::read_volatile(call) }),
        ),
    }
}

/// Hides that a number has 32 bits, since Linux 5.10's verifier loses a comparison that is made in those.
#[inline(always)]
fn widened(number: u32) -> usize {
    let mut wide = number as usize;
    // SAFETY: the instruction does nothing. An empty block would get a line number, which the kernel refuses.
    unsafe { core::arch::asm!("{0} = {0}", inout(reg) wide, options(pure, nomem, nostack)) };
    wide
}
