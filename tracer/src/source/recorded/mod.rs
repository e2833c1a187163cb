//! The model, from a recording that perf or simpleperf made.
//!
//! `normaliser` alone works out threads' states from perf's records. `ledger`, `profile` and `events` present them.

pub mod events;
pub mod ledger;
mod normaliser;
pub mod profile;

/// Eight times the most that a kernel can be built for.
const MAX_CPUS: u32 = 1 << 16;
/// 146 years. Below it, no sum of times overflows.
const MAX_TIME_NS: u64 = 1 << 62;
const NO_WALL_CLOCK: &str = "the recording has no wall clock: record with -k CLOCK_MONOTONIC";
