//! What a thread sleeps on, from the system call that it is in.

use tracer_common::blame::SleepKind;

use super::task::Task;
use crate::config::CONFIG;

/// A `SleepKind`, or `SleepKind::AS_BEFORE`.
#[inline(always)]
pub fn kind(task: Task) -> u8 {
    match task.system_call() {
        None => SleepKind::Other as u8,
        Some(u32::MAX) => SleepKind::PageFault as u8,
        // SAFETY: a reference is valid to read, and the compiler must not assume the table's contents.
        Some(number) => (CONFIG.sleep_kinds.get(widened(number)))
            .map_or(0, |kind| unsafe { core::ptr::read_volatile(kind) }),
    }
}

/// Hides that a number has 32 bits, since Linux 5.10's verifier loses a comparison that is made in those.
#[inline(always)]
fn widened(number: u32) -> usize {
    let mut wide = number as usize;
    // SAFETY: the block is empty.
    unsafe { core::arch::asm!("/* {0} */", inout(reg) wide, options(pure, nomem, nostack)) };
    wide
}
