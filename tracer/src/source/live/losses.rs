//! Turns the kernel's running counts of what it lost into each interval's.

use anyhow::Result;
use tracer_common::abi::{Control, Losses};

use super::program::Program;
use crate::model::Lost;
use crate::sys::shared::{SharedArray, place};

#[derive(Default)]
pub struct LossMeter {
    last: Losses,
    recursion_misses: u64,
    /// How many threads had no slot when the interval began.
    slotless: u64,
    carried: u64,
}

impl LossMeter {
    /// Gives a slot to each thread that has none and fits, and counts the rest.
    pub fn scan_tasks(
        &mut self,
        program: &mut Program,
        control: &SharedArray<Control>,
    ) -> Result<()> {
        let before = control.get(0, place!(Control, losses.refused_living));
        program.iterate("scan_tasks")?;
        self.slotless = control.get(0, place!(Control, losses.refused_living)) - before;
        Ok(())
    }

    /// Has the next reading count these lost transitions too.
    pub fn carry_over(&mut self, transitions: u64) {
        self.carried = transitions;
    }

    /// What was lost since the last call.
    pub fn read(&mut self, program: &mut Program, control: &SharedArray<Control>) -> Result<Lost> {
        let (now, misses) = (
            control.get(0, place!(Control, losses)),
            program.recursion_misses(),
        );
        let lost = Lost {
            threads: self.slotless + now.refused_births - self.last.refused_births,
            new_threads: now.refused_births - self.last.refused_births,
            exits: now.exits - self.last.exits,
            transitions: now.transitions - self.last.transitions
                + std::mem::take(&mut self.carried),
            recursion_misses: misses.saturating_sub(self.recursion_misses),
            requests: now.socket_requests - self.last.socket_requests,
            ..Lost::default()
        };
        (self.last, self.recursion_misses) = (now, misses);
        if lost.threads > 0 {
            self.scan_tasks(program, control)?;
        }
        Ok(lost)
    }
}
