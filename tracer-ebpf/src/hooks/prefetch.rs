//! With thousands of threads, most of a hook's time goes on cache misses. So a thread's first hook
//! reads each line that the later ones need, and the misses overlap. BPF has no prefetch instruction.

use tracer_common::Ledger;
use tracer_common::abi::Mode;

use crate::config::{config, mode};
use crate::maps::{BLAME, LEDGERS, WATCHDOGS, element};

#[inline(always)]
fn touch<T: Copy>(value: &T) {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(value) };
}

#[inline(always)]
pub fn ledger(ledger: &Ledger) {
    touch(&ledger.totals.usage.cpu_ns);
    touch(&ledger.totals.max_wait_ns);
}

/// A slot's lines, for the features that are on.
#[inline(always)]
pub fn slot(slot: u32) {
    if let Some(found) = element(&LEDGERS, slot) {
        ledger(found);
    }
    if mode() == Mode::SLOW
        && let Some(watchdog) = element(&WATCHDOGS, slot)
    {
        touch(&watchdog.left_ns);
    }
    if config!(blame) != 0
        && let Some(blame) = element(&BLAME, slot)
    {
        let epoch = &blame.epochs[usize::from(blame.starts_ns[1] > blame.starts_ns[0])];
        touch(&epoch.woken_ns[0]);
        touch(&epoch.waited_ns[0]);
        touch(&epoch.slept_on[0]);
    }
}
