//! Measures the loader itself.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use rustix::time::ClockId;

use super::clock::read_ns;
use crate::counter::{Counts, EventList, Inherit, Site, Start, Target};
use crate::model::{Count, Health, OwnCost};

const EVENTS: &str = "cycles,instructions,task-clock,page-faults";

pub struct Meter {
    site: Site,
    counts: Counts,
    cpu_ns: u64,
    statm: File,
    kernel_memory_bytes: u64,
}

impl Meter {
    /// Covers the calling thread, and the threads that it starts later.
    pub fn start(kernel_memory_bytes: u64) -> Result<Self> {
        let target = Target::Thread {
            tid: 0,
            inherit: Inherit::Threads,
        };
        let mut site = Site::open(&EventList::parse(EVENTS)?, target, Start::Later)?;
        site.start()?;
        Ok(Self {
            counts: site.read()?.clone(),
            site,
            cpu_ns: 0,
            statm: File::open("/proc/self/statm").context("can't read /proc/self: mount /proc")?,
            kernel_memory_bytes,
        })
    }

    /// What was used since the last call.
    pub fn read(&mut self, health: &mut Health) -> Result<OwnCost> {
        let now = self.site.read()?.clone();
        let counts = now.since(&self.counts);
        self.counts = now;
        let counters = counts.iter().map(|count| {
            let value = count.value().inspect_err(|reason| {
                (health.unavailable).insert(count.name().into(), reason.to_string());
            });
            let measured = value.ok().map(|_| Count::of(count.reading()));
            (count.name().into(), measured)
        });
        let before_ns = std::mem::replace(&mut self.cpu_ns, read_ns(ClockId::ProcessCPUTime));
        Ok(OwnCost {
            cpu_ns: self.cpu_ns - before_ns,
            rss_bytes: self.rss_bytes().context("can't read /proc/self/statm")?,
            kernel_memory_bytes: self.kernel_memory_bytes,
            counters: counters.collect(),
        })
    }

    fn rss_bytes(&self) -> Result<u64> {
        let mut text = [0; 256];
        let length = self.statm.read_at(&mut text, 0)?;
        let pages = str::from_utf8(&text[..length])?.split(' ').nth(1);
        Ok(pages.unwrap_or_default().parse::<u64>()? * rustix::param::page_size() as u64)
    }
}
