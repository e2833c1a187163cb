//! What was read to make a report, and what was missing from it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Name, TimeFilter};

/// A time on one host that no interval covers, or that two runs cover.
#[derive(Clone, Debug)]
pub struct TimeRange {
    pub host: Name,
    pub from: Timestamp,
    pub to: Timestamp,
}

/// What a reading left out, and what was wrong with the recording as a whole.
#[derive(Clone, Debug, Default)]
pub struct InputStats {
    pub window: TimeFilter,
    /// The flags that chose the dumps' rows. There are few, however many the dumps had.
    pub selections: BTreeSet<String>,
    pub intervals: u64,
    pub duplicates: u64,
    pub damaged: u64,
    /// Rows whose states don't add up to their time alive.
    pub unbalanced: u64,
    pub gaps: Vec<TimeRange>,
    pub overlaps: Vec<TimeRange>,
    /// The dumps have only this many rows each.
    pub top: Option<u64>,
    /// They have no rows for what only slept.
    pub lacks_idle: bool,
}
