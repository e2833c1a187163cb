//! Follows what live processes map, so that a stack has names even if its process is gone by the report.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use perf_event_open_sys::bindings as abi;
use rustix::time::ClockId;

use crate::host::clock::read_ns;
use crate::host::cpus;
use crate::host::process::Code;
use crate::perf::attr::{Attr, SAMPLE_TID, SAMPLE_TIME};
use crate::perf::catalog::Catalog;
use crate::perf::maps::Maps;
use crate::perf::metadata::Metadata;
use crate::perf::record::{Mmap, Record};
use crate::perf::rings::{CpuRing, Rings};
use crate::stack::{Owner, memory};
use crate::sys::perf::perf_event_open;
use crate::sys::ring::Ring;
use crate::worker::Workers;

const RING_BYTES: usize = 256 << 10;
const REREAD_NS: u64 = 50_000_000;

pub struct Mappings {
    pub maps: Maps,
    rings: Rings,
    drained_ns: u64,
}

impl Mappings {
    /// Unless `is_needed`, it opens nothing.
    pub fn follow(is_needed: bool) -> Result<Self> {
        let mut attr = abi::perf_event_attr::default();
        attr.type_ = abi::PERF_TYPE_SOFTWARE;
        attr.config = abi::PERF_COUNT_SW_DUMMY.into();
        attr.sample_type = SAMPLE_TID | SAMPLE_TIME;
        attr.clockid = libc::CLOCK_MONOTONIC;
        use abi::perf_event_attr as A;
        for set in [
            A::set_use_clockid,
            A::set_sample_id_all,
            A::set_task,
            A::set_comm,
        ] {
            set(&mut attr, 1);
        }
        for set in [A::set_comm_exec, A::set_mmap, A::set_mmap2, A::set_build_id] {
            set(&mut attr, 1);
        }
        let open = |cpu: u32| -> Result<_> {
            let event = perf_event_open(&attr, -1, cpu as i32, None, 0)?;
            let ring = Ring::new(event.as_fd(), RING_BYTES)?;
            Ok(CpuRing::new(cpu, vec![event], ring))
        };
        let cpus = cpus::online()?;
        let is_denial = |error: &anyhow::Error| {
            error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
        };
        let rings = match cpus.into_iter().filter(|_| is_needed).map(open).collect() {
            Err(error) if is_denial(&error) => Vec::new(),
            rings => rings.context("can't follow mappings")?,
        };
        let mut catalog = Catalog::default();
        catalog.add(Attr {
            pmu: attr.type_,
            sample_type: attr.sample_type,
            sample_id_all: true,
            ..Attr::default()
        })?;
        Ok(Self {
            maps: Maps::new(&Metadata::default()),
            rings: Rings::new(catalog, rings),
            drained_ns: 0,
        })
    }

    /// Whether the kernel tells of each mapping. If not, `/proc` is read again and again.
    pub fn are_followed(&self) -> bool {
        !self.rings.cpus.is_empty()
    }

    /// Applies what happened up to `time_ns`, and no later: an exec replaces every mapping.
    pub fn advance(&mut self, time_ns: u64) {
        if !self.are_followed() {
            if time_ns > self.drained_ns + REREAD_NS {
                self.drained_ns = time_ns;
                self.maps.doubt();
            }
            return;
        }
        if time_ns > self.drained_ns {
            self.drained_ns = read_ns(ClockId::Monotonic);
            self.rings.drain();
        }
        self.rings.release(time_ns);
        while let Some(record) = self.rings.pop() {
            match record {
                Record::Lost(_) => self.maps.doubt(),
                record => self.maps.apply(&record),
            }
        }
    }

    /// Adds what a process mapped before it was followed. It fails with the reason why that can't be read.
    pub fn complete(&mut self, workers: &Workers, owner: Owner) -> Result<(), String> {
        if !self.maps.is_complete(owner.pid) {
            let code = memory::list_code(workers, owner)?;
            // The list is empty if this thread has gone, and another may still give it.
            if !code.is_empty() {
                self.maps.complete(owner.pid, &mmaps(owner.pid, &code));
            }
        }
        Ok(())
    }

    /// Drops what a process has unmapped, of which the kernel doesn't tell.
    pub fn prune(&mut self, workers: &Workers, owner: Owner) {
        let code = memory::list_code(workers, owner).unwrap_or_default();
        if !code.is_empty() {
            self.maps.keep_only(owner.pid, &mmaps(owner.pid, &code));
        }
    }
}

fn mmaps(pid: u32, code: &[Code]) -> Vec<Mmap<'_>> {
    let mmaps = code.iter().map(|code| Mmap {
        pid,
        start: code.range.start,
        len: code.range.end - code.range.start,
        offset: code.offset,
        path: code.path.as_bytes(),
        build_id: None,
        device: Some(code.device),
        inode: Some(code.inode).filter(|&inode| inode != 0),
    });
    mmaps.collect()
}
