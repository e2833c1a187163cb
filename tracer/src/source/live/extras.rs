//! The optional figures that the hooks keep beside each slot.

use anyhow::Result;
use tracer_common::{Ledger, State, Totals, Window};

use super::blame::{self, Blamer};
use super::counters::ThreadCounters;
use crate::model::{Figures, Interval};

pub struct Extras {
    pub counters: Option<ThreadCounters>,
    pub blamer: Option<Blamer>,
}

impl Extras {
    /// A thread's counters and blame for `window`, in which its ledger grew by `totals`.
    pub fn read(
        &mut self,
        slot: usize,
        ledger: &Ledger,
        totals: &Totals,
        window: Window,
    ) -> Option<Figures> {
        if self.counters.is_none() && self.blamer.is_none() {
            return None;
        }
        let mut figures = Figures::default();
        if let Some(counters) = &mut self.counters {
            figures.counters = counters.read(slot, totals.ns[State::RUN.index()]);
        }
        figures.blame =
            (self.blamer.as_ref()).map(|blamer| blamer.read(slot, ledger, totals, window).into());
        Some(figures)
    }

    pub fn free(&mut self, slot: usize) {
        self.counters
            .iter_mut()
            .for_each(|counters| counters.free(slot));
        self.blamer.iter().for_each(|blamer| blamer.free(slot));
    }

    /// Does what needs all of an interval's rows.
    pub fn finish(&mut self, interval: &mut Interval) -> Result<()> {
        if self.blamer.is_some() {
            blame::name_culprits(interval);
        }
        self.counters
            .iter_mut()
            .try_for_each(|counters| counters.finish(interval))
    }
}
