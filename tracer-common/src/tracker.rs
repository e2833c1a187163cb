//! The reader's side of a cut: running totals in, one interval's share out.

use crate::memory::Io;
use crate::{CpuLedger, CpuTotals, Ledger, State, Totals, Usage};

/// How much of a thread's ledger the earlier intervals have reported.
#[derive(Clone, Debug)]
pub struct DeltaTracker {
    until_ns: u64,
    /// Its `max_wait_ns` is what [`Self::keep_longest_wait`] has kept.
    reported: Totals,
}

impl DeltaTracker {
    /// For a ledger that was opened at `born_ns`, when the kernel's totals stood at `usage` and `io`.
    pub fn new(born_ns: u64, usage: Usage, io: Io) -> Self {
        let reported = Totals {
            usage,
            io,
            ..Totals::default()
        };
        Self {
            until_ns: born_ns,
            reported,
        }
    }

    /// Keeps the longest wait in a copy for a cut that was taken back. The live ledger has forgotten it.
    pub fn keep_longest_wait(&mut self, copy: &Ledger) {
        // With no event since the last cut, the maximum is an earlier interval's.
        if copy.totals.waits != self.reported.waits {
            self.reported.max_wait_ns = self.reported.max_wait_ns.max(copy.totals.max_wait_ns);
        }
    }

    /// The totals from the last call up to `end_ns`, or up to the thread's death if that is sooner.
    ///
    /// `ledger` is the copy saved at `end_ns` if there is one, and otherwise the live ledger.
    /// `open_throttled_ns` is the throttled part of a wait that has not ended.
    pub fn advance(&mut self, ledger: &Ledger, end_ns: u64, open_throttled_ns: u64) -> Totals {
        let end_ns = match ledger.state {
            State::DEAD => end_ns.min(ledger.booked_ns),
            _ => end_ns,
        };
        let (totals, reported) = (&ledger.totals, &mut self.reported);
        let open = (
            ledger.state.index(),
            end_ns.saturating_sub(ledger.booked_ns),
        );
        let alive_ns = end_ns.saturating_sub(self.until_ns);
        self.until_ns += alive_ns;
        let ns = share(totals.ns, open, &mut reported.ns, alive_ns);

        let throttled_ns = (totals.throttled_ns + open_throttled_ns)
            .saturating_sub(reported.throttled_ns)
            .min(ns[State::RUNQUEUE.index()]);
        reported.throttled_ns += throttled_ns;

        let (now, before) = (totals.usage, reported.usage);
        let usage = Usage {
            cpu_ns: now.cpu_ns.saturating_sub(before.cpu_ns),
            voluntary_switches: now
                .voluntary_switches
                .wrapping_sub(before.voluntary_switches),
            involuntary_switches: now
                .involuntary_switches
                .wrapping_sub(before.involuntary_switches),
            migrations: now.migrations.saturating_sub(before.migrations),
        };
        reported.usage = now;

        let before = core::mem::replace(&mut reported.io, totals.io);
        let io = Io {
            major_faults: totals.io.major_faults.saturating_sub(before.major_faults),
            read_bytes: totals.io.read_bytes.saturating_sub(before.read_bytes),
            write_bytes: totals.io.write_bytes.saturating_sub(before.write_bytes),
        };
        let open_stall_ns = ledger.stall.open_ns(ledger.mark, &reported.ns);
        let memory_stall_ns = (totals.memory_stall_ns + open_stall_ns)
            .saturating_sub(reported.memory_stall_ns)
            .min(alive_ns);
        reported.memory_stall_ns += memory_stall_ns;

        let waits = core::array::from_fn(|i| totals.waits[i].wrapping_sub(reported.waits[i]));
        // With no event in this interval, nothing has reset an earlier interval's maximum.
        let waited = totals.waits != reported.waits;
        reported.waits = totals.waits;

        Totals {
            ns,
            usage,
            throttled_ns,
            max_wait_ns: core::mem::take(&mut reported.max_wait_ns).max(if waited {
                totals.max_wait_ns
            } else {
                0
            }),
            waits,
            io,
            memory_stall_ns,
        }
    }
}

/// How much of a CPU's ledger the earlier intervals have reported.
#[derive(Clone, Debug, Default)]
pub struct CpuDeltaTracker {
    until_ns: u64,
    reported: CpuTotals,
}

impl CpuDeltaTracker {
    /// The totals from the last call up to `end_ns`, as [`DeltaTracker::advance`] gives a thread's.
    pub fn advance(&mut self, ledger: &CpuLedger, end_ns: u64) -> CpuTotals {
        let open = (
            ledger.state.index(),
            end_ns.saturating_sub(ledger.booked_ns),
        );
        let length_ns = end_ns.saturating_sub(self.until_ns);
        self.until_ns += length_ns;
        let ns = share(ledger.totals.ns, open, &mut self.reported.ns, length_ns);
        let switches = ledger.totals.switches - self.reported.switches;
        self.reported.switches += switches;
        CpuTotals { ns, switches }
    }
}

/// Takes exactly `length_ns` of what is booked or still open, and not yet reported.
///
/// Normally that is all there is. There is more if a hook was still running on a spared CPU, or if two
/// CPUs' clocks disagree, and then the excess waits for the next interval. A shortfall would go to the last state.
fn share<const N: usize>(
    mut booked: [u64; N],
    (open_state, open_ns): (usize, u64),
    reported: &mut [u64; N],
    length_ns: u64,
) -> [u64; N] {
    if let Some(total) = booked.get_mut(open_state) {
        *total += open_ns;
    }
    let mut left = length_ns;
    let mut taken: [u64; N] = core::array::from_fn(|i| {
        let ns = booked[i].saturating_sub(reported[i]).min(left);
        left -= ns;
        ns
    });
    taken[N - 1] += left;
    for (total, ns) in reported.iter_mut().zip(taken) {
        *total += ns;
    }
    taken
}
