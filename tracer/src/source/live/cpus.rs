//! Reads the CPUs' ledgers.

use tracer_common::abi::CpuSlot;
use tracer_common::snapshot::{self, Reader};
use tracer_common::{CpuDeltaTracker, CpuLedger, CpuState};

use crate::model::Cpu;
use crate::sys::shared::{SharedArray, place};

pub struct Cpus {
    slots: SharedArray<CpuSlot>,
    trackers: Vec<CpuDeltaTracker>,
}

impl Cpus {
    pub fn new(slots: SharedArray<CpuSlot>) -> Self {
        let trackers = vec![CpuDeltaTracker::default(); slots.len()];
        Self { slots, trackers }
    }

    /// Every CPU that could be online.
    pub fn possible(&self) -> std::ops::Range<u32> {
        0..self.slots.len() as u32
    }

    /// A CPU's ledger as of the cut at `end_ns`.
    fn ledger(&self, cpu: usize, end_ns: u64) -> CpuLedger {
        snapshot::read_at(&OneCpu(&self.slots, cpu), end_ns)
    }

    /// Since when a CPU had been idle at the cut, if it was.
    pub fn idle_since_ns(&self, cpu: u32, end_ns: u64) -> Option<u64> {
        let is_possible = self.possible().contains(&cpu);
        let ledger = is_possible.then(|| self.ledger(cpu as usize, end_ns))?;
        (ledger.state == CpuState::IDLE).then_some(ledger.entered_ns)
    }

    /// A row for each CPU that has ever been seen online.
    pub fn collect(&mut self, end_ns: u64) -> Vec<Cpu> {
        let possible = self.possible();
        let row = |cpu: u32| {
            let ledger = self.ledger(cpu as usize, end_ns);
            let totals = self.trackers[cpu as usize].advance(&ledger, end_ns);
            (ledger.entered_ns != 0).then(|| Cpu {
                cpu,
                busy_ns: totals.ns[CpuState::BUSY.index()],
                idle_ns: totals.ns[CpuState::IDLE.index()],
                offline_ns: totals.ns[CpuState::OFFLINE.index()],
                switches: totals.switches,
                detours: None,
            })
        };
        possible.filter_map(row).collect()
    }
}

struct OneCpu<'a>(&'a SharedArray<CpuSlot>, usize);

impl Reader<CpuLedger> for OneCpu<'_> {
    fn live(&self) -> CpuLedger {
        self.0.get(self.1, place!(CpuSlot, ledger))
    }

    fn stamp_ns(&self) -> u64 {
        self.0.get(self.1, place!(CpuSlot, saved_at_ns))
    }

    fn copy(&self) -> CpuLedger {
        self.0.get(self.1, place!(CpuSlot, saved))
    }
}
