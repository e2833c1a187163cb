//! A perf_event counter's figures in a row.

use super::Name;

/// Counters by event name. `None` is one that is unavailable.
pub type Counters = Vec<(Name, Option<ScaledCount>)>;

/// A counter's growth, already scaled for multiplexing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScaledCount {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

impl ScaledCount {
    /// Whether it had no turn on the hardware, so that its value means nothing.
    pub fn never_ran(self) -> bool {
        self.running_ns == 0 && self.enabled_ns > 0
    }

    /// The time of a part that never ran is filled in at the other part's rate.
    fn add(self, other: Self) -> Self {
        let enabled_ns = self.enabled_ns.saturating_add(other.enabled_ns);
        let measured = [self, other].into_iter().filter(|part| !part.never_ran());
        let measured_ns = measured.fold(0, |sum, part| part.enabled_ns.saturating_add(sum));
        let sum = self.value.saturating_add(other.value);
        let scaled = (u128::from(sum) * u128::from(enabled_ns)).checked_div(measured_ns.into());
        Self {
            value: scaled.map_or(sum, |value| value.try_into().unwrap_or(u64::MAX)),
            enabled_ns,
            running_ns: self.running_ns.saturating_add(other.running_ns),
        }
    }
}

/// Adds counters by name. A sum is missing only while all its parts are.
pub fn add_counters(sums: &mut Counters, parts: &Counters) {
    for (name, part) in parts {
        match (sums.iter_mut().find(|sum| sum.0 == *name), part) {
            (None, _) => sums.push((name.clone(), *part)),
            (Some((_, sum)), Some(part)) => *sum = Some(sum.unwrap_or_default().add(*part)),
            (Some(_), None) => {}
        }
    }
}
