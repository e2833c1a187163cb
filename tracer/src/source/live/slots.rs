//! The threads' slots, from the reader's side: reading them at a cut, marking them and freeing them.

use anyhow::{Context, Result};
use aya::maps::{MapData, Stack};
use tracer_common::abi::{ColdSlot, Control, Identity, status};
use tracer_common::{Ledger, State};

use super::program::Program;
use crate::sys::shared::{SharedArray, place};

pub struct Slots {
    control: SharedArray<Control>,
    ledgers: SharedArray<Ledger>,
    cold: SharedArray<ColdSlot>,
    free: Stack<MapData, u32>,
}

impl Slots {
    pub fn new(program: &mut Program) -> Result<Self> {
        Ok(Self {
            control: program.share("CONTROL")?,
            ledgers: program.share("LEDGERS")?,
            cold: program.share("COLD_SLOTS")?,
            free: program.take("FREE_SLOTS")?,
        })
    }

    /// Every slot that has ever had a thread.
    pub fn used(&self) -> std::ops::Range<usize> {
        let asked_for = self.control.get(0, place!(Control, fresh_slots));
        0..self.cold.len().min(asked_for as usize)
    }

    pub fn status(&self, slot: usize) -> u64 {
        self.cold.get(slot, place!(ColdSlot, status))
    }

    pub fn identity(&self, slot: usize) -> Identity {
        self.cold.get(slot, place!(ColdSlot, identity))
    }

    /// The living threads that this pid namespace can see.
    pub fn living(&self) -> impl Iterator<Item = (usize, Identity)> {
        let living = self
            .used()
            .filter(|&slot| self.status(slot) == status::LIVE);
        let living = living.map(|slot| (slot, self.identity(slot)));
        living.filter(|(_, identity)| identity.tid != 0)
    }

    /// A ledger as of the cut at `end_ns`.
    ///
    /// A hook saves a copy before it takes a ledger past the cut. So if there is still no copy after
    /// the live ledger was read, nothing wrote to it meanwhile.
    pub fn ledger(&self, slot: usize, end_ns: u64) -> Ledger {
        let live = self.ledgers.read(slot);
        if self.cold.get(slot, place!(ColdSlot, saved_at_ns)) == end_ns {
            self.cold.get(slot, place!(ColdSlot, saved))
        } else {
            live
        }
    }

    pub fn mark(&self, slot: usize, mark: u32) {
        self.cold.set(slot, place!(ColdSlot, identity.mark), mark);
    }

    pub fn free(&mut self, slot: usize) -> Result<()> {
        self.cold.clear(slot);
        self.ledgers.clear(slot);
        self.free.push(slot as u32, 0).context("can't free a slot")
    }
}

/// Whether a ledger will never change again, and all that is left of it falls before the cut.
pub fn is_final(ledger: &Ledger, end_ns: u64) -> bool {
    ledger.state == State::DEAD && ledger.booked_ns < end_ns
}
