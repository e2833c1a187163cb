//! Every tuned number of the diagnosis, with its reason. `cargo xtask score --replay` shows what changing one does.

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;

/// Whether a wait is idle, and where an episode begins and ends.
pub mod waits {}

// Findings follow.
