//! Where stacks come from, which decides what on this machine may name them.

use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use crate::host::clock::read_ns;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Origin {
    Live,
    Recorded {
        is_from_this_boot: bool,
        /// When the recording was last written to, if it is a file.
        written: Option<SystemTime>,
        /// The time of the sample in hand, on perf's clock.
        now_ns: u64,
    },
}

impl Origin {
    pub fn is_this_boot(self) -> bool {
        !matches!(
            self,
            Self::Recorded {
                is_from_this_boot: false,
                ..
            }
        )
    }

    /// A time by which a mapped file must have been written. A copy of a recording is younger than
    /// its samples, so on this boot they tell too: perf's clock is within a second and 0.01% of the monotonic one.
    pub(super) fn mapped_by(self) -> Option<SystemTime> {
        let Self::Recorded {
            is_from_this_boot,
            written,
            now_ns,
        } = self
        else {
            return None;
        };
        let latest_ns = now_ns.saturating_add(1_000_000_000 + now_ns / 10_000);
        let age = Duration::from_nanos(read_ns(ClockId::Monotonic).saturating_sub(latest_ns));
        let sampled = (is_from_this_boot && now_ns > 0).then(|| SystemTime::now() - age);
        written.into_iter().chain(sampled).min()
    }
}
