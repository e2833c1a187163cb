//! One interval in brief, for the timeline.

use jiff::Timestamp;

use super::findings::Victim;
use crate::model::{Field, Interval, Name};

pub struct TimelineEntry {
    pub host: Name,
    pub end: Option<Timestamp>,
    pub length_ns: u64,
    pub busy_share: Option<f64>,
    /// The sums of [`Self::STATES`] over the rows.
    pub sums: [Option<u64>; 4],
    /// It is known only once the whole recording has been read.
    pub victim: Option<Victim>,
}

impl TimelineEntry {
    pub const STATES: [Field; 4] = [Field::Run, Field::Runqueue, Field::Blocked, Field::Iowait];

    pub(super) fn new(interval: &Interval) -> Self {
        let sum = |state| {
            interval
                .figures()
                .try_fold(0, |sum: u64, row| Some(sum.saturating_add(row.get(state)?)))
        };
        Self {
            host: interval.origin.host.clone(),
            end: interval.end,
            length_ns: interval.length_ns,
            busy_share: interval.busy_share(),
            sums: Self::STATES.map(sum),
            victim: None,
        }
    }
}
