//! The model, from a recording that perf or simpleperf made.

pub mod events;
pub mod ledger;
pub mod profile;
