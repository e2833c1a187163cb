//! Phrases about the whole machine, for the headers of tables and of `top`.

use crate::model::Interval;
use crate::text::units::percent;

/// The shares of the CPUs' time that a hypervisor and interrupts took, from a twentieth up.
pub fn detours(interval: &Interval) -> Vec<String> {
    let Some((all, detours)) = interval
        .all_cpus()
        .and_then(|all| Some((all, all.detours?)))
    else {
        return Vec::new();
    };
    let online_ns = all.busy_ns.saturating_add(all.idle_ns).max(1);
    let parts = [
        (detours.steal_ns, "stolen"),
        (
            detours.irq_ns.saturating_add(detours.softirq_ns),
            "in interrupts",
        ),
    ];
    // The kernel counts in steps of 10 ms, and one step says nothing of a short interval.
    let large = parts
        .into_iter()
        .filter(|&(ns, _)| ns >= (online_ns / 20).max(50_000_000));
    large
        .map(|(ns, what)| format!("{} {what}", percent(ns as f64 / online_ns as f64)))
        .collect()
}

/// Such as `pressure: CPU 12%, memory 0%, I/O 3%`.
pub fn pressure(interval: &Interval) -> Option<String> {
    let pressure = interval.pressure?;
    let [cpu, memory, io] = [pressure.cpu_ns, pressure.memory_ns, pressure.io_ns]
        .map(|ns| ns as f64 * 100.0 / interval.length_ns.max(ns).max(1) as f64);
    Some(format!(
        "pressure: CPU {cpu:.0}%, memory {memory:.0}%, I/O {io:.0}%"
    ))
}
