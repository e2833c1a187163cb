//! Atomic instructions, which `core` doesn't offer on this target. Each is a full barrier, on arm64 too.

use core::arch::asm;

use crate::config::config;

/// Stores `value` after every earlier write, and before every later one.
#[inline(always)]
pub fn publish(place: &mut u64, value: u64) {
    swap(place, value);
}

/// Stores `value` after every earlier write. Where stores keep their order, that costs nothing.
#[inline(always)]
pub fn release(place: &mut u64, value: u64) {
    if config!(orders_stores) == 0 {
        return publish(place, value);
    }
    // SAFETY: the empty block only holds the compiler back, and `place` is a valid, aligned word.
    unsafe {
        asm!("", options(nostack));
        core::ptr::write_volatile(place, value);
    }
}

/// Adds one, and returns the count from before.
#[inline(always)]
pub fn increment(count: &mut u64) -> u64 {
    add(count, 1)
}

/// Returns the sum from before.
#[inline(always)]
pub fn add(sum: &mut u64, mut value: u64) -> u64 {
    // SAFETY: `sum` is a valid, aligned word.
    unsafe {
        asm!(
            "{value} = atomic_fetch_add((u64 *)({sum} + 0), {value})",
            sum = in(reg) sum,
            value = inout(reg) value,
            options(nostack),
        );
    }
    value
}

/// Takes up to `wanted` out of `stock`, and returns how much. If other CPUs keep changing it, that is 0.
#[inline(always)]
pub fn take(stock: &mut u64, wanted: u64) -> u64 {
    // SAFETY: a reference is valid to read.
    let mut found = unsafe { core::ptr::read_volatile(stock) };
    for _ in 0..2 {
        let (expected, taken) = (found, found.min(wanted));
        // SAFETY: `stock` is a valid, aligned word.
        unsafe {
            asm!(
                "r0 = cmpxchg_64({stock} + 0, r0, {left})",
                stock = in(reg) &raw mut *stock,
                left = in(reg) expected - taken,
                inout("r0") found,
                options(nostack),
            );
        }
        if found == expected {
            return taken;
        }
    }
    0
}

/// Stores `value`, and returns what was there.
#[inline(always)]
pub fn swap(place: &mut u64, mut value: u64) -> u64 {
    // SAFETY: `place` is a valid, aligned word.
    unsafe {
        asm!(
            "{value} = xchg_64({place} + 0, {value})",
            place = in(reg) place,
            value = inout(reg) value,
            options(nostack),
        );
    }
    value
}

/// Keeps the greater of `value` and what is there. If a swap takes out a greater one, that is put back.
#[inline(always)]
pub fn raise(greatest: &mut u64, value: u64) {
    // SAFETY: a reference is valid to read.
    if value > unsafe { core::ptr::read_volatile(greatest) } {
        let displaced = swap(greatest, value);
        if displaced > value {
            swap(greatest, displaced);
        }
    }
}
