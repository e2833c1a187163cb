//! A recording's time on a CPU: from the switches where it has them, and else from the samples' periods.

use foldhash::HashMap;
use tracer_common::State;

use super::sums::{Sums, Thread};
use super::traces::Trace;
use crate::perf::record::Sample;

/// How many gaps between samples the speed of the CPU is taken from.
const MAX_GAPS: usize = 1 << 16;

#[derive(Default)]
struct OnCpu {
    /// The periods of its samples since its last switch.
    recent: u64,
    /// The periods of its earlier samples, in time that the switches don't give.
    uncovered: u64,
    last_sample_ns: Option<u64>,
}

#[derive(Default)]
pub struct Running {
    threads: HashMap<u32, OnCpu>,
    pub counts_cycles: bool,
    /// Nanoseconds for each cycle, between one thread's adjacent samples.
    gaps: Vec<f64>,
}

impl Running {
    /// Books what the switches give for the time since the thread's last one.
    pub fn add(&mut self, thread: Thread, ns: u64, sums: &mut Sums) {
        if let Some(on_cpu) = self.threads.get_mut(&thread.tid) {
            let recent = std::mem::take(&mut on_cpu.recent);
            if ns == 0 {
                on_cpu.uncovered = on_cpu.uncovered.saturating_add(recent);
            }
        }
        if ns > 0 {
            sums.add(thread, State::RUN, None, ns);
        }
    }

    /// Books a sample with its period for a time, which [`Running::uncovered_ns`] later helps to scale.
    pub fn sample(
        &mut self,
        thread: Thread,
        sample: &Sample,
        is_clock: bool,
        trace: Trace,
        sums: &mut Sums,
    ) {
        let (on_cpu, period) = (
            self.threads.entry(thread.tid).or_default(),
            sample.period.unwrap_or(sample.event.attr.period).max(1),
        );
        on_cpu.recent = on_cpu.recent.saturating_add(period);
        self.counts_cycles |= !is_clock;
        if let Some((last_ns, now)) =
            std::mem::replace(&mut on_cpu.last_sample_ns, sample.time_ns).zip(sample.time_ns)
            && !is_clock
            && self.gaps.len() < MAX_GAPS
        {
            self.gaps
                .push(now.saturating_sub(last_ns) as f64 / period as f64);
        }
        sums.add(thread, State::RUN, Some(trace), period);
    }

    pub fn finish(&mut self) {
        for on_cpu in self.threads.values_mut() {
            on_cpu.uncovered = on_cpu.uncovered.saturating_add(on_cpu.recent);
        }
        self.gaps.sort_by(f64::total_cmp);
    }

    /// Whether any time is from periods.
    pub fn has_uncovered(&self) -> bool {
        self.threads.values().any(|on_cpu| on_cpu.uncovered > 0)
    }

    /// `None` for cycles, if no thread has two samples. A gap may hold a sleep, so a short one is taken.
    pub fn ns_per_period(&self) -> Option<f64> {
        if self.counts_cycles {
            self.gaps.get(self.gaps.len() / 4).copied()
        } else {
            Some(1.0)
        }
    }

    /// A thread's time on a CPU that the switches don't give.
    pub fn uncovered_ns(&self, tid: u32) -> u64 {
        let periods = self.threads.get(&tid).map_or(0, |on_cpu| on_cpu.uncovered);
        (periods as f64 * self.ns_per_period().unwrap_or(0.0)) as u64
    }
}
