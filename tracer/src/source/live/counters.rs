//! `run -e`: gives the hooks one counter for each event on each CPU, and reads what each thread was credited.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use tracer_common::abi::CounterReading;

use super::program::Program;
use crate::counter::{Counts, CpuWatch, EventList};
use crate::model::{Interval, Name, ScaledCount};
use crate::sys::bpf::set_descriptor;
use crate::sys::reading::Reading;
use crate::sys::shared::SharedArray;

impl From<Reading> for ScaledCount {
    fn from(reading: Reading) -> Self {
        Self {
            value: reading.scaled().unwrap_or(0),
            enabled_ns: reading.enabled_ns,
            running_ns: reading.running_ns,
        }
    }
}

pub struct ThreadCounters {
    names: Vec<Name>,
    watch: CpuWatch,
    /// One for each event.
    maps: Vec<OwnedFd>,
    credited: SharedArray<CounterReading>,
    /// What earlier intervals have reported of `credited`.
    reported: Vec<Reading>,
    /// The machine's counts at the last cut.
    machine: Counts,
    /// Whether the hooks can read enabled and running times.
    has_times: bool,
}

impl ThreadCounters {
    pub fn open(events: &EventList, program: &Program, has_times: bool) -> Result<Self> {
        let mut watch = CpuWatch::open(events, None, None)?;
        let map = |event| {
            Ok(program
                .descriptor(&format!("COUNTERS_{event}"))?
                .try_clone_to_owned()?)
        };
        let counters = Self {
            names: events
                .events
                .iter()
                .map(|event| event.name.as_str().into())
                .collect(),
            machine: watch.total()?,
            watch,
            maps: (0..events.events.len()).map(map).collect::<Result<_>>()?,
            credited: program.share("THREAD_COUNTS")?,
            reported: Vec::new(),
            has_times,
        };
        counters.install()?;
        Ok(counters)
    }

    fn install(&self) -> Result<()> {
        for (cpu, site) in self.watch.event_sets() {
            for (event, name) in self.names.iter().enumerate() {
                // A CPU has only one of a hybrid processor's PMUs.
                let Some(counter) = site.descriptors(event).next() else {
                    continue;
                };
                set_descriptor(self.maps[event].as_fd(), cpu, counter).map_err(|error| {
                    anyhow::anyhow!("{name} can't be read at a switch: {error}")
                })?;
            }
        }
        Ok(())
    }

    /// What a thread has been credited since the last call. `run_ns` is its time on a CPU meanwhile.
    pub fn read(&mut self, slot: usize, run_ns: u64) -> Vec<(Name, Option<ScaledCount>)> {
        let first = slot * self.names.len();
        let needed = self.reported.len().max(first + self.names.len());
        self.reported.resize(needed, Reading::default());
        let count = |(name, index): (&Name, usize)| {
            let CounterReading {
                raw,
                enabled_ns,
                running_ns,
            } = self.credited.read(index);
            let now = Reading {
                raw,
                enabled_ns,
                running_ns,
            };
            let mut growth = now - std::mem::replace(&mut self.reported[index], now);
            if !self.has_times {
                (growth.enabled_ns, growth.running_ns) = (run_ns, run_ns);
            }
            (name.clone(), Some(growth.into()))
        };
        self.names.iter().zip(first..).map(count).collect()
    }

    pub fn free(&mut self, slot: usize) {
        for index in slot * self.names.len()..(slot + 1) * self.names.len() {
            self.credited.clear(index);
            self.reported[index] = Reading::default();
        }
    }

    /// Takes out the counts that can't be trusted, and says why. Then reopens what hotplug has closed.
    pub fn finish(&mut self, interval: &mut Interval) -> Result<()> {
        let now = self.watch.total()?;
        let machine = now.since(&self.machine);
        self.machine = now;
        for (event, whole) in machine.iter().enumerate() {
            let mut reason = whole.value().err().map(|reason| reason.to_string());
            let is_unavailable = reason.is_some();
            for figures in interval.figures_mut() {
                let count = &mut figures.counters[event].1;
                if is_unavailable {
                    *count = None;
                } else if let Some(count) = count.as_mut().filter(|_| !self.has_times) {
                    // The machine's share of the time stands in for the thread's.
                    count.value = (count.value as f64 / whole.share()) as u64;
                    count.running_ns = (count.enabled_ns as f64 * whole.share()) as u64;
                } else if count.is_some_and(ScaledCount::never_ran) {
                    reason =
                        Some("some threads ran only while other events had the counters".into());
                }
            }
            let unavailable = &mut interval.health.unavailable;
            unavailable.extend(reason.map(|reason| (whole.name().into(), reason)));
        }
        if self.watch.follow_hotplug()? {
            self.install()?;
        }
        Ok(())
    }
}
