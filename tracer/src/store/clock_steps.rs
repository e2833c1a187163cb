//! Notices when the wall clock is stepped, which would make fresh files look old.

use std::time::{Duration, SystemTime};

use rustix::time::{ClockId, clock_gettime};

/// Slewing never adds up to this between two intervals, and a smaller step does no harm.
pub const LEAST_STEP: Duration = Duration::from_secs(60);

/// The wall clock and the boot clock, at the last look. The boot clock goes on in a suspend.
pub struct ClockSteps(SystemTime, Duration);

/// One instant, as the clock would have shown it and as it does.
pub struct Step {
    pub from: SystemTime,
    pub to: SystemTime,
}

impl Step {
    pub fn size(&self) -> Duration {
        (self.to.duration_since(self.from)).unwrap_or_else(|back| back.duration())
    }

    /// What a time from before the step is on the clock now. A later one was set by a clock that was right.
    pub fn apply(&self, time: SystemTime) -> Option<SystemTime> {
        self.to.checked_sub(self.from.duration_since(time).ok()?)
    }
}

impl ClockSteps {
    pub fn new() -> Self {
        let boot = clock_gettime(ClockId::Boottime);
        Self(SystemTime::now(), boot.try_into().unwrap_or_default())
    }

    pub fn last_seen(&self) -> SystemTime {
        self.0
    }

    /// The step since the last call, if there was one.
    pub fn take(&mut self) -> Option<Step> {
        let before = std::mem::replace(self, Self::new());
        let step = Step {
            from: before.0 + self.1.saturating_sub(before.1),
            to: self.0,
        };
        (step.size() >= LEAST_STEP).then_some(step)
    }
}
