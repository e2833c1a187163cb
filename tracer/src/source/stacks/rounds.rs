//! When the upkeep of sampling that stays on is due.

use std::time::{Duration, Instant};

/// A deleted file is closed at the first round in which no process maps it.
const ROUND: Duration = Duration::from_secs(1);
/// Any other is likely to be run again, so it waits for one of these.
const ROUNDS_TO_A_THOROUGH_ONE: u32 = 10;

pub struct Rounds {
    due: Instant,
    count: u32,
    /// The process that was last asked whether it still maps a deleted file.
    pub last_pruned: u32,
}

impl Rounds {
    pub fn new() -> Self {
        Self {
            due: Instant::now() + ROUND,
            count: 0,
            last_pruned: 0,
        }
    }

    /// Begins one if it is due, and returns whether it did.
    pub fn begin(&mut self) -> bool {
        let now = Instant::now();
        let is_due = now >= self.due;
        if is_due {
            (self.due, self.count) = (now + ROUND, self.count + 1);
        }
        is_due
    }

    pub fn is_thorough(&self) -> bool {
        self.count.is_multiple_of(ROUNDS_TO_A_THOROUGH_ONE)
    }
}
