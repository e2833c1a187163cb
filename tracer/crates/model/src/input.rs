//! What was read to make a report, and what was missing from it.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Name, TimeFilter};

/// A time on one host.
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
    /// Each host's time from the start of its first interval to the end of its last.
    pub spans: Vec<TimeRange>,
    /// Those at the ends of the window too.
    pub gaps: Vec<TimeRange>,
    /// The spans that end before now, when the window has a start and no end.
    pub ended: Vec<TimeRange>,
    /// Hosts that have dumps, but none in the window.
    pub absent: Vec<Name>,
    pub overlaps: Vec<TimeRange>,
    /// The dumps have only this many rows each.
    pub top: Option<u64>,
    /// They have no rows for what only slept.
    pub lacks_idle: bool,
}

impl InputStats {
    /// Whether dumps cover all the time that was asked for.
    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty() && self.ended.is_empty() && self.absent.is_empty()
    }
}

impl TimeRange {
    pub fn ns(&self) -> u64 {
        let ns = self.to.duration_since(self.from).as_nanos();
        ns.max(0).try_into().unwrap_or(u64::MAX)
    }
}
