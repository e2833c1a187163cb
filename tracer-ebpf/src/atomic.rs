//! Atomic instructions, which `core` doesn't offer on this target. Both are full barriers, on arm64 too.

use core::arch::asm;

/// Stores `value` after every earlier write, and before every later one.
#[inline(always)]
pub fn publish(place: &mut u64, value: u64) {
    // SAFETY: `place` is a valid, aligned word.
    unsafe {
        asm!(
            "{value} = xchg_64({place} + 0, {value})",
            place = in(reg) place,
            value = inout(reg) value => _,
            options(nostack),
        );
    }
}

/// Adds one, and returns the count from before.
#[inline(always)]
pub fn increment(count: &mut u64) -> u64 {
    let mut value = 1;
    // SAFETY: `count` is a valid, aligned word.
    unsafe {
        asm!(
            "{value} = atomic_fetch_add((u64 *)({count} + 0), {value})",
            count = in(reg) count,
            value = inout(reg) value,
            options(nostack),
        );
    }
    value
}
