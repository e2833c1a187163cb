//! What reading a perf event gives, and its arithmetic.

use std::ops::{Add, Sub};

/// The kernel's three figures for an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub raw: u64,
    pub enabled_ns: u64,
    /// The part of `enabled_ns` for which it had a hardware counter.
    pub running_ns: u64,
}

impl Reading {
    /// The estimate for all the enabled time, or `None` if the event ran for none of it.
    pub(crate) fn scaled(self) -> Option<u64> {
        if self.running_ns >= self.enabled_ns {
            return Some(self.raw);
        }
        let product = u128::from(self.raw) * u128::from(self.enabled_ns);
        let estimate = product.checked_div(self.running_ns.into())?;
        Some(estimate.try_into().unwrap_or(u64::MAX))
    }

    /// Adds the same thread's reading from another kind of core. Each kind is enabled all the
    /// time, and runs only while the thread is on it.
    pub(crate) fn add_core_kind(self, other: Reading) -> Reading {
        Reading {
            enabled_ns: self.enabled_ns.max(other.enabled_ns),
            ..self + other
        }
    }

    fn combine(self, other: Reading, operation: impl Fn(u64, u64) -> u64) -> Reading {
        Reading {
            raw: operation(self.raw, other.raw),
            enabled_ns: operation(self.enabled_ns, other.enabled_ns),
            running_ns: operation(self.running_ns, other.running_ns),
        }
    }
}

impl Add for Reading {
    type Output = Reading;

    fn add(self, other: Reading) -> Reading {
        self.combine(other, u64::saturating_add)
    }
}

impl Sub for Reading {
    type Output = Reading;

    fn sub(self, earlier: Reading) -> Reading {
        self.combine(earlier, u64::saturating_sub)
    }
}
