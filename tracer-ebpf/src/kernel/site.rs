//! Tells apart the places at which one thread leaves its CPU.

use tracer_common::State;

use super::read::Typed;
use super::task::Task;
use crate::config::layout;

/// Adds a word to a hash. The low half of the result depends on all of it.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    (hash ^ word)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15)
        .rotate_left(32)
}

/// A thread can be preempted anywhere, so only a sleep has `registers`. All its preemptions are one site, as are all its ticks.
#[inline(always)]
pub fn site_key_at(task: Task, state: State, registers: Option<Typed>) -> u64 {
    let key = mix(
        mix(task.start_ns(), task.kernel_tid().into()),
        state.index() as u64,
    );
    let key = registers.map_or(key, |registers| {
        let [ip, sp] = [layout!(pt_regs_ip), layout!(pt_regs_sp)].map(|at| registers.load(at));
        mix(mix(key, ip), sp)
    });
    // The event log keeps the low half, in which 0 stands for no site.
    key | 1 << 31
}
