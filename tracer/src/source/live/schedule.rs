//! When intervals end: on a fixed grid, so that lateness never adds up.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub interval: Duration,
    pub count: Option<u64>,
    pub duration: Option<Duration>,
}

impl Schedule {
    /// The first point of the grid after `elapsed`, or the end of the run if that comes first.
    pub fn next_end(&self, elapsed: Duration) -> Duration {
        let steps = elapsed.as_nanos() / self.interval.as_nanos() + 1;
        let end = Duration::from_nanos_u128(steps * self.interval.as_nanos());
        self.duration.map_or(end, |last| end.min(last.max(elapsed)))
    }

    /// Whether the run ends, once `intervals` have covered `elapsed`.
    pub fn is_over(&self, intervals: u64, elapsed: Duration) -> bool {
        self.count.is_some_and(|count| intervals >= count)
            || self.duration.is_some_and(|duration| elapsed >= duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_reader_rejoins_the_grid_and_the_duration_cuts_the_last_interval() {
        let ms = Duration::from_millis;
        let schedule = Schedule {
            interval: ms(1000),
            count: None,
            duration: Some(ms(5500)),
        };
        let ends = [0, 1001, 3700, 5001, 9000].map(|now| schedule.next_end(ms(now)));
        assert_eq!(ends, [1000, 2000, 4000, 5500, 9000].map(ms));
    }
}
