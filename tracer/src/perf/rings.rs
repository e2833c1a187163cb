//! The records that the running kernel writes to a ring on each CPU, merged in time order.

use std::io;
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::bytes::ByteOrder;
use super::catalog::Catalog;
use super::queue::ReorderQueue;
use super::record::Record;
use crate::sys::ring::Ring;

/// One CPU's events, which all write to the first one's ring.
pub struct CpuRing {
    pub cpu: u32,
    pub events: Vec<OwnedFd>,
    ring: Ring,
    /// How many records the ring has reported as lost.
    pub lost: u64,
}

impl CpuRing {
    pub fn new(cpu: u32, events: Vec<OwnedFd>, ring: Ring) -> Self {
        Self {
            cpu,
            events,
            ring,
            lost: 0,
        }
    }
}

pub struct Rings {
    pub catalog: Catalog,
    pub cpus: Vec<CpuRing>,
    queue: ReorderQueue,
    scratch: Vec<u8>,
}

impl Rings {
    pub fn new(catalog: Catalog, cpus: Vec<CpuRing>) -> Self {
        Self {
            catalog,
            cpus,
            queue: ReorderQueue::new(ByteOrder::NATIVE),
            scratch: Vec::new(),
        }
    }

    pub fn events(&self) -> impl Iterator<Item = &OwnedFd> {
        self.cpus.iter().flat_map(|cpu| &cpu.events)
    }

    /// Waits until a ring is at its watermark, a signal comes, or `timeout` is over.
    pub fn wait(&self, timeout: Duration) -> io::Result<()> {
        let first_events = self.cpus.iter().map(|cpu| &cpu.events[0]);
        let mut rings: Vec<_> = first_events
            .map(|event| PollFd::new(event, PollFlags::IN))
            .collect();
        match poll(&mut rings, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
            Err(errno) => Err(errno.into()),
        }
    }

    /// Empties the rings. Their records are held until they are released.
    pub fn drain(&mut self) {
        self.queue.compact();
        for cpu in &mut self.cpus {
            cpu.ring.take(&mut self.scratch);
            cpu.lost += self.queue.push_ring(&self.catalog, &self.scratch);
        }
    }

    /// Lets [`Self::pop`] give the records up to this time.
    pub fn release(&mut self, time_ns: u64) {
        self.queue.release(time_ns);
    }

    pub fn has_released(&self) -> bool {
        self.queue.has_released()
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Record<'_>> {
        self.queue.pop(&self.catalog)
    }
}
