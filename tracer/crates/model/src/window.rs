//! A stretch of the wall clock.

use jiff::Timestamp;

/// An interval is in a window if its end is, so windows that touch share no interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl TimeFilter {
    pub fn is_whole(self) -> bool {
        self == Self::default()
    }

    pub fn starts_after(self, end: Timestamp) -> bool {
        self.since.is_some_and(|since| end <= since)
    }

    pub fn ends_before(self, end: Timestamp) -> bool {
        self.until.is_some_and(|until| end > until)
    }

    pub fn holds(self, end: Timestamp) -> bool {
        !self.starts_after(end) && !self.ends_before(end)
    }
}
