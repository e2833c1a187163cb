//! One interval of `tracer stat`.

use std::time::Duration;

use jiff::Timestamp;

use super::count::Counts;
use crate::host::task::Task;

/// What was counted in one interval.
pub struct Measurement {
    pub end: Timestamp,
    pub length: Duration,
    pub counts: Counts,
    pub threads: Option<Vec<ThreadCounts>>,
}

/// What one thread counted in an interval.
pub struct ThreadCounts {
    pub task: Task,
    pub counts: Counts,
    pub exited: bool,
    /// It began in this interval, and ran for a moment before it was seen.
    pub partial: bool,
}
