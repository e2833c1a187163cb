//! What counters read, and its arithmetic.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, slice};

use super::Unavailable;
use super::event::Event;
use crate::sys::reading::Reading;

/// One event's count.
#[derive(Clone, Debug)]
pub struct Count {
    pub(crate) event: Arc<Event>,
    /// Since the event was opened.
    pub(super) total: Reading,
    /// The part of `total` that came before the span that this count covers.
    base: Reading,
    pub(super) failure: Option<Unavailable>,
    pub(super) user_only: bool,
}

impl Count {
    /// A count from nowhere, which gives way to any that is merged into it.
    fn empty(event: Arc<Event>) -> Count {
        let failure = match &event.missing {
            Some(reason) if event.encodings.is_empty() => reason.clone(),
            _ => Unavailable::OtherCpus,
        };
        Count {
            failure: Some(failure),
            event,
            total: Reading::default(),
            base: Reading::default(),
            user_only: false,
        }
    }

    /// The name as it was given. A repeated name gets `#2`, `#3` and so on.
    pub fn name(&self) -> &str {
        &self.event.name
    }

    /// The count, scaled up if the event had to share the hardware. The clocks count nanoseconds.
    ///
    /// # Errors
    ///
    /// The reason why nothing was measured.
    pub fn value(&self) -> Result<u64, Unavailable> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        // An inherited copy of a pinned event that finds no counter is turned off, and its clocks with it.
        if self.event.modifiers.pinned && self.event.is_hardware() && self.total.running_ns == 0 {
            return Err(Unavailable::NeverScheduled);
        }
        let value = self.reading().scaled().ok_or(Unavailable::NeverScheduled)?;
        if self.total.raw == 0 && self.total.running_ns > 0 && self.event.is_hardware() {
            return Err(Unavailable::NeverCounted);
        }
        Ok(value)
    }

    /// What was really counted, before scaling.
    pub fn raw(&self) -> u64 {
        self.reading().raw
    }

    /// How long the thread was on a CPU while the counters were started.
    pub fn enabled(&self) -> Duration {
        Duration::from_nanos(self.reading().enabled_ns)
    }

    /// The part of [`enabled`](Self::enabled) for which the event was counted.
    pub fn running(&self) -> Duration {
        Duration::from_nanos(self.reading().running_ns)
    }

    /// `running` over `enabled`. Below 1, the value is an estimate.
    pub fn share(&self) -> f64 {
        if self.running() >= self.enabled() {
            return 1.0;
        }
        self.running().div_duration_f64(self.enabled())
    }

    /// Whether the kernel's part is left out because counting it was not permitted.
    pub fn is_user_only(&self) -> bool {
        self.user_only
    }

    pub(crate) fn reading(&self) -> Reading {
        self.total - self.base
    }

    /// Adds another thread's or CPU's count. If either failed, the sum would be too low, so it fails too.
    fn merge(&mut self, other: &Count) {
        self.total = self.total + other.total;
        self.base = self.base + other.base;
        self.user_only |= other.user_only;
        let elsewhere = Some(Unavailable::OtherCpus);
        if other.failure != elsewhere && (self.failure.is_none() || self.failure == elsewhere) {
            self.failure.clone_from(&other.failure);
        }
    }
}

impl fmt::Display for Count {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.value() {
            Ok(value) => write!(f, "{}: {value}", self.name())?,
            Err(reason) => return write!(f, "{}: no value ({reason})", self.name()),
        }
        if self.share() < 1.0 {
            write!(f, " (scaled from {:.1}%)", self.share() * 100.0)?;
        }
        if self.user_only {
            write!(f, " (user space only)")?;
        }
        Ok(())
    }
}

/// The counts of a list of events, in the list's order. It prints as one line for each.
#[derive(Clone, Debug)]
pub struct Counts(pub(super) Vec<Count>);

impl Counts {
    pub(crate) fn empty(events: &[Arc<Event>]) -> Counts {
        Counts(events.iter().cloned().map(Count::empty).collect())
    }

    /// The count of the event that was opened under this name, in any letter case.
    pub fn get(&self, name: &str) -> Option<&Count> {
        self.iter()
            .find(|count| count.name().eq_ignore_ascii_case(name))
    }

    /// That event's [value](Count::value), if it has one.
    pub fn value(&self, name: &str) -> Option<u64> {
        self.get(name)?.value().ok()
    }

    /// Each count in turn.
    pub fn iter(&self) -> slice::Iter<'_, Count> {
        self.0.iter()
    }

    /// What was counted after `earlier`, which is a reading of the same counters.
    ///
    /// ```
    /// let mut counters = tracer::counter::Counters::open("task-clock")?;
    /// counters.start()?;
    /// let before = counters.read()?.clone();
    /// let now = counters.read()?;
    /// assert!(now.since(&before).value("task-clock") < now.value("task-clock"));
    /// # Ok::<(), tracer::counter::Error>(())
    /// ```
    #[must_use]
    pub fn since(&self, earlier: &Counts) -> Counts {
        let mut later = self.clone();
        for (count, earlier) in later.0.iter_mut().zip(earlier) {
            count.base = earlier.total;
        }
        later
    }

    /// Adds the counts of the same list from another thread or CPU.
    pub(crate) fn merge(&mut self, other: &Counts) {
        self.0
            .iter_mut()
            .zip(other)
            .for_each(|(count, other)| count.merge(other));
    }

    pub(super) fn reset(&mut self) {
        self.0.iter_mut().for_each(|count| count.base = count.total);
    }
}

impl<'a> IntoIterator for &'a Counts {
    type Item = &'a Count;
    type IntoIter = slice::Iter<'a, Count>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.iter().map(Count::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::counter::EventList;

    fn reading(raw: u64, enabled_ns: u64, running_ns: u64) -> Reading {
        Reading {
            raw,
            enabled_ns,
            running_ns,
        }
    }

    fn counts(name: &str, total: Reading, failure: Option<Unavailable>) -> Counts {
        let mut counts = Counts::empty(&EventList::parse(name).unwrap().events);
        (counts.0[0].total, counts.0[0].failure) = (total, failure);
        counts
    }

    #[test]
    fn a_multiplexed_count_is_scaled_and_marked() {
        let counts = counts("cycles", reading(100, 4000, 1000), None);
        assert_eq!(counts.to_string(), "cycles: 400 (scaled from 25.0%)");
        assert_eq!(reading(1 << 60, 1 << 50, 1 << 49).scaled(), Some(1 << 61));
    }

    #[test]
    fn zero_is_a_value_only_when_it_was_measured() {
        let value = |name, total| counts(name, total, None).0[0].value();
        assert_eq!(
            value("cycles", reading(0, 9, 0)),
            Err(Unavailable::NeverScheduled)
        );
        assert_eq!(
            value("cycles", reading(0, 9, 9)),
            Err(Unavailable::NeverCounted)
        );
        assert_eq!(value("cycles", reading(0, 0, 0)), Ok(0));
        assert_eq!(value("page-faults", reading(0, 9, 9)), Ok(0));
        let [earlier, later] = [5, 9].map(|time| counts("cycles", reading(7, time, time), None));
        assert_eq!(later.since(&earlier).value("cycles"), Some(0));
    }

    #[test]
    fn two_kinds_of_core_add_up_without_scaling() {
        let both = reading(300, 1000, 700).add_core_kind(reading(50, 1000, 300));
        assert_eq!(both.scaled(), Some(350));
    }

    #[test]
    fn a_sum_skips_cpus_that_the_pmu_does_not_serve_but_not_failures() {
        let part = |raw, failure| counts("cycles", reading(raw, raw, raw), failure);
        let mut sum = part(0, Some(Unavailable::OtherCpus));
        for other in [
            part(3, None),
            part(0, Some(Unavailable::OtherCpus)),
            part(4, None),
        ] {
            sum.merge(&other);
        }
        assert_eq!(sum.value("cycles"), Some(7));
        sum.merge(&part(0, Some(Unavailable::NotPermitted)));
        sum.merge(&part(1, None));
        assert_eq!(sum.0[0].value(), Err(Unavailable::NotPermitted));
    }
}
