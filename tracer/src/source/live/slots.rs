//! The threads' slots, from the reader's side: reading them at a cut, marking them and freeing them.

use anyhow::{Context, Result};
use aya::maps::{MapData, Stack};
use tracer_common::abi::{ColdSlot, Control, Ending, Identity, status};
use tracer_common::snapshot::{self, Reader};
use tracer_common::watchdog::Watchdog;
use tracer_common::{Ledger, State};

use super::program::Program;
use crate::sys::shared::{SharedArray, place};

pub struct Slots {
    control: SharedArray<Control>,
    ledgers: SharedArray<Ledger>,
    cold: SharedArray<ColdSlot>,
    /// It has one element, unless `run --slow` needs it.
    watchdogs: SharedArray<Watchdog>,
    free: Stack<MapData, u32>,
}

impl Slots {
    pub fn new(program: &mut Program) -> Result<Self> {
        let mut slots = Self {
            control: program.share("CONTROL")?,
            ledgers: program.share("LEDGERS")?,
            cold: program.share("COLD_SLOTS")?,
            watchdogs: program.share("WATCHDOGS")?,
            free: program.take("FREE_SLOTS")?,
        };
        // Without a fetching add the hooks can't number fresh slots, so they are given all of them.
        if program.is_old {
            let count = slots.cold.len() as u32;
            slots
                .control
                .set(0, place!(Control, fresh_slots), count.into());
            for slot in (0..count).rev() {
                slots
                    .free
                    .push(slot, 0)
                    .context("can't hand out the slots")?;
            }
        }
        Ok(slots)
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

    pub fn ending(&self, slot: usize) -> Option<Ending> {
        (self.status(slot) == status::DEAD).then(|| self.cold.get(slot, place!(ColdSlot, ending)))
    }

    /// See the program `read_memory`. A kernel thread has none.
    pub fn rss_bytes(&self, slot: usize, program: &Program) -> Option<u64> {
        let pages = match self.ending(slot) {
            Some(ending) => ending.peak_pages.into(),
            None => {
                program.run("read_memory", slot as u64, None).ok()?;
                self.control.get(0, place!(Control, answer))[0]
            }
        };
        (pages > 0).then(|| pages * rustix::param::page_size() as u64)
    }

    pub fn returns(&self, slot: usize) -> u64 {
        self.cold.get(slot, place!(ColdSlot, wait_context.returns))
    }

    /// The living threads that this pid namespace can see.
    pub fn living(&self) -> impl Iterator<Item = (usize, Identity)> {
        let living = self
            .used()
            .filter(|&slot| self.status(slot) == status::LIVE);
        let living = living.map(|slot| (slot, self.identity(slot)));
        living.filter(|(_, identity)| identity.tid != 0)
    }

    /// How many threads left their CPUs unseen, and have had no event since.
    pub fn count_displaced(&self) -> u64 {
        let states = self.used().map(|slot| self.ledgers.read(slot).state);
        states.filter(|&state| state == State::UNKNOWN).count() as u64
    }

    /// A ledger as of the cut at `end_ns`.
    pub fn ledger(&self, slot: usize, end_ns: u64) -> Ledger {
        snapshot::read_at(&OneSlot(self, slot), end_ns)
    }

    /// Forgets a copy from after `start_ns`, and returns it. No hook may be making one.
    pub fn discard_copy(&self, slot: usize, start_ns: u64) -> Option<Ledger> {
        let reader = OneSlot(self, slot);
        let copy = (reader.stamp_ns() > start_ns).then(|| reader.copy())?;
        self.cold.set(slot, place!(ColdSlot, saved_at_ns), 0);
        Some(copy)
    }

    pub fn mark(&self, slot: usize, mark: u32) {
        self.cold.set(slot, place!(ColdSlot, identity.mark), mark);
        self.forget_sites(slot);
    }

    pub fn forget_sites(&self, slot: usize) {
        if slot < self.watchdogs.len() {
            self.watchdogs.set(slot, place!(Watchdog, sampled), [0; 2]);
        }
    }

    pub fn free(&mut self, slot: usize) -> Result<()> {
        self.cold.clear(slot);
        self.ledgers.clear(slot);
        if slot < self.watchdogs.len() {
            self.watchdogs.clear(slot);
        }
        self.free.push(slot as u32, 0).context("can't free a slot")
    }
}

struct OneSlot<'a>(&'a Slots, usize);

impl Reader<Ledger> for OneSlot<'_> {
    fn live(&self) -> Ledger {
        self.0.ledgers.read(self.1)
    }

    fn stamp_ns(&self) -> u64 {
        self.0.cold.get(self.1, place!(ColdSlot, saved_at_ns))
    }

    fn copy(&self) -> Ledger {
        self.0.cold.get(self.1, place!(ColdSlot, saved))
    }
}

/// Whether a ledger will never change again, and all that is left of it falls before the cut.
pub fn is_final(ledger: &Ledger, end_ns: u64) -> bool {
    ledger.state == State::DEAD && ledger.booked_ns < end_ns
}
