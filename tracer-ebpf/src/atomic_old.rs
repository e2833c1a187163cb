//! What stands in for `atomic.rs` on kernels whose only atomic instruction is an add that returns nothing.

use core::arch::asm;
use core::ptr::{read_volatile, write_volatile};

use aya_ebpf::macros::map;
use aya_ebpf::maps::Stack;

use crate::config::config;

#[map]
static FENCE: Stack<u32> = Stack::with_max_entries(1, 0);

/// Keeps earlier stores before later ones. Each call on the map takes a lock and drops it, and on arm64
/// an unlock that is followed by a lock is a full barrier.
#[inline(always)]
fn fence() {
    if config!(orders_stores) == 0 {
        let _ = FENCE.push(0, 0);
        let _ = FENCE.pop();
    }
    // SAFETY: the empty block only holds the compiler back.
    unsafe { asm!("", options(nostack)) };
}

/// Stores `value` after every earlier write, and before every later one.
#[inline(always)]
pub fn publish(place: &mut u64, value: u64) {
    release(place, value);
    fence();
}

/// Stores `value` after every earlier write.
#[inline(always)]
pub fn release(place: &mut u64, value: u64) {
    fence();
    // SAFETY: a reference is valid to write.
    unsafe { write_volatile(place, value) };
}

/// Adds one. See [`add`].
#[inline(always)]
pub fn increment(count: &mut u64) -> u64 {
    add(count, 1)
}

/// The sum is exact, but two CPUs may be given the same sum from before. So it can't number things.
#[inline(always)]
pub fn add(sum: &mut u64, value: u64) -> u64 {
    // SAFETY: `sum` is a valid, aligned word.
    unsafe {
        let before = read_volatile(sum);
        asm!(
            "lock *(u64 *)({sum} + 0) += {value}",
            sum = in(reg) sum,
            value = in(reg) value,
            options(nostack),
        );
        before
    }
}

/// Takes up to `wanted` out of `stock`, and returns how much. Two CPUs at once may overdraw it.
#[inline(always)]
pub fn take(stock: &mut u64, wanted: u64) -> u64 {
    // SAFETY: a reference is valid to read.
    let found = unsafe { read_volatile(stock) }.cast_signed();
    let taken = found.max(0).cast_unsigned().min(wanted);
    add(stock, taken.wrapping_neg());
    taken
}

/// Stores `value`, and returns what was there. Two CPUs at once may both be given that.
#[inline(always)]
pub fn swap(place: &mut u64, value: u64) -> u64 {
    // SAFETY: a reference is valid to read and to write.
    unsafe {
        let before = read_volatile(place);
        write_volatile(place, value);
        before
    }
}

/// Keeps the greater of `value` and what is there. Of two that come at once, the lesser may stay.
#[inline(always)]
pub fn raise(greatest: &mut u64, value: u64) {
    if value > *greatest {
        swap(greatest, value);
    }
}
