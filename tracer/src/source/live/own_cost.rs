//! Measures the loader itself.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use rustix::time::ClockId;

use crate::counter::{Counts, EventList, EventSet, Inherit, Start, Target};
use crate::host::clock::read_ns;
use crate::model::{Health, OwnCost, ScaledCount};
use crate::worker;

const EVENTS: &str = "cycles,instructions,task-clock,page-faults";

pub struct Meter {
    site: EventSet,
    counts: Counts,
    cpu_ns: u64,
    statm: File,
    kernel_memory_bytes: u64,
    /// The resident bytes that are files or maps, when they were last looked into, and the maps' part.
    shared_bytes: u64,
    mapped_bytes: u64,
}

impl Meter {
    /// Covers the calling thread, and the threads that it starts later.
    pub fn start(kernel_memory_bytes: u64) -> Result<Self> {
        let target = Target::Thread {
            tid: 0,
            inherit: Inherit::Threads,
        };
        let mut site = EventSet::open(&EventList::parse(EVENTS)?, target, Start::Later)?;
        site.start()?;
        Ok(Self {
            counts: site.read()?.clone(),
            site,
            cpu_ns: 0,
            statm: File::open("/proc/self/statm").context("can't read /proc/self: mount /proc")?,
            kernel_memory_bytes,
            shared_bytes: 0,
            mapped_bytes: 0,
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
            let measured = value.ok().map(|_| ScaledCount::from(count.reading()));
            (count.name().into(), measured)
        });
        let now_ns = read_ns(ClockId::ProcessCPUTime) + worker::cpu_ns();
        let before_ns = std::mem::replace(&mut self.cpu_ns, now_ns);
        Ok(OwnCost {
            cpu_ns: self.cpu_ns - before_ns,
            rss_bytes: self.rss_bytes().context("can't read /proc/self/statm")?,
            kernel_memory_bytes: self.kernel_memory_bytes,
            counters: counters.collect(),
        })
    }

    /// Without the maps, which are counted as kernel memory. Newer kernels have them in the RSS too.
    fn rss_bytes(&mut self) -> Result<u64> {
        let mut text = [0; 256];
        let length = self.statm.read_at(&mut text, 0)?;
        let mut sizes = str::from_utf8(&text[..length])?.split(' ').skip(1);
        let mut next = || {
            anyhow::Ok(
                sizes.next().unwrap_or_default().parse::<u64>()?
                    * rustix::param::page_size() as u64,
            )
        };
        let (resident_bytes, shared_bytes) = (next()?, next()?);
        // Reading smaps walks the page tables, so it is done only when the answer may have changed.
        if shared_bytes.abs_diff(self.shared_bytes) > 256 << 10 {
            self.shared_bytes = shared_bytes;
            let smaps = fs::read("/proc/self/smaps")?;
            self.mapped_bytes =
                resident_bytes.saturating_sub(bytes_besides_maps(&String::from_utf8_lossy(&smaps)));
        }
        Ok(resident_bytes.saturating_sub(self.mapped_bytes))
    }
}

/// smaps has the maps' pages on every kernel, even where statm doesn't.
fn bytes_besides_maps(smaps: &str) -> u64 {
    let (mut is_map, mut kib) = (false, 0);
    for line in smaps.lines() {
        is_map |= line.ends_with("anon_inode:bpf-map");
        if let Some(size) = line.strip_prefix("Rss:")
            && !std::mem::take(&mut is_map)
        {
            kib += size
                .trim_end_matches("kB")
                .trim()
                .parse::<u64>()
                .unwrap_or(0);
        }
    }
    kib << 10
}
