//! The throttled part of waits that are still open at a cut.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::Result;
use tracer_common::Ledger;
use tracer_common::abi::Control;

use super::cpus::Cpus;
use super::program::Program;
use crate::sys::shared::{SharedArray, place};

/// A function for the cut at `end_ns`. It asks the kernel once about each run queue.
pub fn open_waits(
    program: &Program,
    control: &SharedArray<Control>,
    cpus: &Cpus,
    end_ns: u64,
) -> impl FnMut(&Ledger) -> Result<u64> {
    let mut answers = HashMap::new();
    move |ledger| {
        let [clock_ns, throttled_cpu] = match answers.entry(ledger.quota.queue) {
            Entry::Occupied(answer) => *answer.get(),
            Entry::Vacant(answer) => {
                program.run("read_quota", ledger.quota.queue, None)?;
                *answer.insert(control.get(0, place!(Control, answer)))
            }
        };
        // An idle CPU's clock stands still. But it is idle only because the queue is throttled.
        let idle_since_ns = cpus.idle_since_ns(throttled_cpu as u32, end_ns);
        let idle_ns =
            idle_since_ns.map_or(0, |ns| end_ns.saturating_sub(ns.max(ledger.entered_ns)));
        Ok(ledger.throttled_ns(clock_ns, end_ns).max(idle_ns))
    }
}
