//! What the hooks are asked to do.

use std::collections::BTreeSet;
use std::time::Duration;

use rustix::time::{ClockId, clock_getres};
use tracer_common::abi::{Config, Mode};
use tracer_common::stacks::capture;

use super::layout::Kernel;
use super::sizes::{self, Capacity};
use crate::counter::EventList;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// By default it goes by the machine's memory.
    pub max_threads: Option<u32>,
    /// CPUs that are not interrupted at each cut.
    pub spared_cpus: BTreeSet<u32>,
    /// Whether the hooks write to the `log` crate's logger.
    pub verbose: bool,
    /// At most `MAX_COUNTERS`.
    pub counters: Option<EventList>,
    pub blame: bool,
    /// Whether the hooks time the requests of each listening address. With the event log they always do.
    pub requests: bool,
    /// In place of the kernel's name for the host.
    pub host: Option<String>,
    /// Whether the hooks log each switch and wakeup. If the kernel can't take `stacks`, that goes on without them.
    pub event_log: bool,
    /// Bits of `stacks::capture`.
    pub stacks: u32,
    /// Whether stacks are taken of every thread, and not only of marked ones.
    pub watches_all: bool,
    pub shortest_span: Duration,
    /// See [`Self::with_slow`].
    pub slow: Option<Duration>,
}

impl Options {
    /// Has the hooks tell of episodes that pass `threshold`, and keep what explains them.
    pub fn with_slow(self, threshold: Duration, watches_all: bool) -> Self {
        Self {
            slow: Some(threshold),
            requests: true,
            event_log: true,
            stacks: capture::KERNEL | capture::USER_MEMORY | capture::ON_CPU,
            watches_all,
            ..self
        }
    }

    /// Has the running threads sampled at a low rate. It comes after [`Self::with_slow`], which takes stacks of fewer threads.
    pub fn with_profile(self, watches_all: bool) -> Self {
        Self {
            stacks: self.stacks | capture::KERNEL | capture::USER_MEMORY | capture::STANDING,
            watches_all: if self.slow.is_some() {
                self.watches_all
            } else {
                watches_all
            },
            ..self
        }
    }

    fn mode(&self) -> Mode {
        match self {
            Self { slow: Some(_), .. } => Mode::SLOW,
            Self {
                event_log: true, ..
            } => Mode::WHY,
            _ if self.stacks & (capture::ON_CPU | capture::OFF_CPU) != 0 => Mode::PROFILE,
            _ => Mode::LEDGER,
        }
    }

    pub(super) fn config(&self, kernel: &Kernel, capacity: &Capacity) -> Config {
        let micros = |time: Duration| time.as_micros().try_into().unwrap_or(u32::MAX);
        let unsized_config = Config {
            layout: kernel.layout,
            mode: self.mode(),
            slots: 0,
            deaths_per_ring: 0,
            verbose: self.verbose.into(),
            counters: self
                .counters
                .as_ref()
                .map_or(0, |list| list.events.len() as u32),
            counters_have_times: 1,
            blame: self.blame.into(),
            orders_stores: cfg!(target_arch = "x86_64").into(),
            stacks: self.stacks,
            shortest_span_us: micros(self.shortest_span),
            log_records: 0,
            log_cpus: 0,
            spare_log_records: 0,
            sample_bytes: 0,
            slow_us: self.slow.map_or(0, micros),
            watches_all: self.watches_all.into(),
            connections: (self.requests || self.event_log).into(),
            connection_hints: 0,
            jiffy_ns: clock_getres(ClockId::MonotonicCoarse).tv_nsec as u32,
        };
        sizes::sized(unsized_config, capacity, self.max_threads)
    }
}
