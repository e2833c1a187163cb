//! A thread's I/O, and the time that it loses for want of memory.
//!
//! Most switches change neither, so the usual path only compares one word, the *mark*, and leaves the rest unread.

use bytemuck::{Pod, Zeroable};

use crate::{State, Totals};

/// The kernel's own running totals of a thread's I/O.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Io {
    pub major_faults: u64,
    pub read_bytes: u64,
    pub write_bytes: u64,
}

impl Io {
    /// It changes with any of the totals, and is odd during a stall.
    #[inline(always)]
    pub fn mark(self, is_stalled: bool) -> u32 {
        let sum = (self.major_faults.wrapping_add(self.read_bytes)).wrapping_add(self.write_bytes);
        (sum as u32) << 1 | u32::from(is_stalled)
    }
}

/// How long a thread has been in the stalls whose start a hook saw, such as reclaim, on its CPU or off it.
///
/// It is one word, since an interrupt may read it while it is being changed. It is odd while it runs.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct ReclaimClock(u64);

impl ReclaimClock {
    #[inline(always)]
    pub fn is_running(self) -> bool {
        self.0 & 1 != 0
    }

    #[inline(always)]
    pub fn ns(self, now: u64) -> u64 {
        match self.is_running() {
            true => (self.0 - 1).wrapping_add(now & !1),
            false => self.0,
        }
    }

    #[inline(always)]
    pub fn set(self, is_running: bool, now: u64) -> Self {
        match is_running {
            true => Self(self.ns(now).wrapping_sub(now & !1) | 1),
            false => Self(self.ns(now)),
        }
    }
}

/// What a thread is doing about memory, now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Memory {
    pub io: Io,
    /// The kernel's `in_memstall`.
    pub is_stalled: bool,
    pub reclaim: ReclaimClock,
}

/// What the usual path reads in place of [`Stall`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Mark {
    /// [`Io::mark`] at the last booking, or [`Self::UNSETTLED`].
    pub io: u32,
    was_stalled: u16,
    was_reclaiming: u16,
}

impl Mark {
    /// Sends the next switch down the path that books memory.
    pub const UNSETTLED: u32 = u32::MAX;
}

/// Three clocks, as they stood when memory was last booked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Stall {
    waited_ns: u64,
    run_ns: u64,
    reclaim_ns: u64,
}

impl Stall {
    /// Books memory for a thread that is on its CPU, or is leaving it. Its states must be booked up to `now`, or up to a cut just before.
    ///
    /// A thread that leaves in a stall stays in it until it runs again. On its CPU, only the reclaim clock tells of one.
    #[inline(always)]
    pub(crate) fn book(
        &mut self,
        mark: &mut Mark,
        totals: &mut Totals,
        memory: Memory,
        (now, is_at_cut): (u64, bool),
    ) {
        let later = Self {
            waited_ns: waited_ns(&totals.ns),
            run_ns: totals.ns[State::RUN.index()],
            reclaim_ns: memory.reclaim.ns(now),
        };
        let off_cpu_ns = self.open_ns(*mark, &totals.ns);
        let twice_ns = off_cpu_ns * u64::from(mark.was_reclaiming);
        let reclaim_ns = later.reclaim_ns.saturating_sub(self.reclaim_ns + twice_ns);
        // The clock runs on if the end of a reclaim was missed.
        let is_trusted = memory.is_stalled || !memory.reclaim.is_running();
        let on_cpu_ns = reclaim_ns.min(later.run_ns - self.run_ns) * u64::from(is_trusted);
        totals.memory_stall_ns += off_cpu_ns + on_cpu_ns;
        totals.io = memory.io;

        // What comes after a cut is left for the booking that follows at once.
        let booked_ns = self.reclaim_ns + twice_ns + on_cpu_ns;
        *self = later;
        if is_at_cut {
            self.reclaim_ns = booked_ns;
        }
        mark.was_stalled = memory.is_stalled.into();
        mark.was_reclaiming = memory.reclaim.is_running().into();
        mark.io = match mark.was_stalled | mark.was_reclaiming {
            0 => memory.io.mark(false),
            _ => Mark::UNSETTLED,
        };
    }

    /// The time of a stall that is not booked yet, given the time in each state.
    #[inline(always)]
    pub(crate) fn open_ns(&self, mark: Mark, ns: &[u64; State::TIMED]) -> u64 {
        waited_ns(ns).saturating_sub(self.waited_ns) * u64::from(mark.was_stalled)
    }
}

#[inline(always)]
fn waited_ns(ns: &[u64; State::TIMED]) -> u64 {
    let of = |state: State| ns[state.index()];
    of(State::SLEEP)
        + of(State::BLOCKED)
        + of(State::IOWAIT)
        + of(State::STOPPED)
        + of(State::RUNQUEUE)
}
