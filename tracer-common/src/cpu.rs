//! One CPU's ledger: busy, idle or offline, and who is on it.

use bytemuck::{Pod, Zeroable};

use crate::snapshot::{self, Window, Writer};

/// What a CPU is doing. A CPU that was never seen is offline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct CpuState(u32);

impl CpuState {
    pub const OFFLINE: Self = Self(0);
    pub const IDLE: Self = Self(1);
    pub const BUSY: Self = Self(2);

    /// This state's place in [`CpuTotals::ns`].
    #[inline(always)]
    pub const fn index(self) -> usize {
        // The mask is for the verifier, as in `State::index`.
        (self.0 & 3) as usize
    }
}

/// Sums that only grow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CpuTotals {
    /// Time in each state, by [`CpuState::index`].
    pub ns: [u64; 3],
    pub switches: u64,
}

/// A CPU's state and totals. `totals.ns` always adds up to `booked_ns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct CpuLedger {
    /// The last switch's `next`. When a switch's `prev` is another, events were missed.
    pub task: u64,
    /// That task's slot, which finds it even after an exec has changed its tid.
    pub slot: u32,
    pub state: CpuState,
    /// When the present state began.
    pub entered_ns: u64,
    /// The instant up to which time is in `totals`.
    pub booked_ns: u64,
    pub totals: CpuTotals,
}

impl CpuLedger {
    /// Books the present state up to the last cut.
    #[inline(always)]
    pub fn roll_over(&mut self, window: Window, now: u64, writer: impl Writer<Self>) {
        let cut_ns = window.last_cut(now);
        if self.booked_ns < cut_ns {
            snapshot::roll_over(self, writer, window, cut_ns, |ledger| ledger.book(cut_ns));
        }
    }

    /// Books the present state up to `now`.
    #[inline(always)]
    fn book(&mut self, now: u64) {
        let elapsed = now.saturating_sub(self.booked_ns);
        self.booked_ns += elapsed;
        if let Some(total) = self.totals.ns.get_mut(self.state.index()) {
            *total += elapsed;
        }
    }

    /// From `now`, the CPU is in `state`, and runs `task`.
    #[inline(always)]
    pub fn enter(&mut self, now: u64, state: CpuState, task: u64, slot: u32) {
        if state != self.state {
            self.book(now);
            self.state = state;
            self.entered_ns = self.booked_ns;
        }
        self.task = task;
        self.slot = slot;
    }
}
