//! The interval being measured.

use bytemuck::{Pod, Zeroable};

/// The last cut and the next one, on the monotonic clock.
///
/// The reader publishes `end_ns` ahead of time. A ledger's first event at or after it saves the
/// totals as of that instant, so every row ends at the same time and no hook waits for the reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Window {
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Window {
    /// The latest cut that `now` has passed.
    #[inline(always)]
    pub fn last_cut(self, now: u64) -> u64 {
        if now >= self.end_ns {
            self.end_ns
        } else {
            self.start_ns
        }
    }
}
