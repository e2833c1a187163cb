//! The hooks' clock, as read from this process.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rustix::time::ClockId;

use crate::host::clock::read_ns;

/// The kernel's monotonic clock. A time namespace shifts this process's view of it.
#[derive(Clone, Copy)]
pub struct Clock {
    offset_ns: u64,
}

impl Clock {
    /// `kernel_ns` reads the clock in the kernel. Any error makes this clock late, never early.
    pub fn calibrate(kernel_ns: impl FnOnce() -> Result<u64>) -> Result<Self> {
        let before = read_ns(ClockId::Monotonic);
        let kernel_ns = kernel_ns()?;
        let after = read_ns(ClockId::Monotonic);
        let is_shifted = !(before..=after).contains(&kernel_ns);
        let offset_ns = if is_shifted {
            kernel_ns.wrapping_sub(after)
        } else {
            0
        };
        Ok(Self { offset_ns })
    }

    pub fn now_ns(self) -> u64 {
        read_ns(ClockId::Monotonic).wrapping_add(self.offset_ns)
    }

    /// How long it is until `ns`, if that is still to come.
    pub fn until(self, ns: u64) -> Option<Duration> {
        let left = ns.checked_sub(self.now_ns()).filter(|&left| left > 0);
        left.map(Duration::from_nanos)
    }

    /// The time of day at an instant in the past.
    pub fn time_of(self, ns: u64) -> Timestamp {
        Timestamp::now() - Duration::from_nanos(self.now_ns().saturating_sub(ns))
    }
}
