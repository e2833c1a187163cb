//! How old the files of earlier runs are, when the clock may have been wrong then, or may be now.

use std::time::{Duration, SystemTime};

use super::clock_steps::LEAST_STEP;

/// A longer pause between two runs can't be told from a clock that one of them had wrong.
const LONGEST_PAUSE: Duration = Duration::from_hours(1);

/// Takes each file's time and run, the newest first. Returns the times that leave out what only the wall clock vouches for.
///
/// A run follows the clock's steps, so the times of its own files agree with one another.
pub fn believable<'a>(
    files: impl Iterator<Item = (SystemTime, &'a str)>,
    now: SystemTime,
    file_time: Duration,
) -> Vec<SystemTime> {
    let pause = file_time.clamp(LEAST_STEP, LONGEST_PAUSE);
    let (mut later, mut later_run, mut settled) = (now, None, now);
    let settle = |(time, run)| {
        // The later file was itself being written for a part of the gap.
        let longest = pause + later_run.map_or(Duration::ZERO, |_| file_time);
        let is_one_run = later_run == Some(run) && later <= now;
        settled = match later.duration_since(time) {
            Ok(gap) if gap <= longest || is_one_run => settled - gap,
            Err(ahead) if ahead.duration() < LEAST_STEP => time,
            // Any file system tells these two apart, so the files keep their order.
            _ => settled - Duration::from_secs(2),
        };
        (later, later_run) = (time, Some(run));
        settled
    };
    files.map(settle).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each file is given as its run and its age by the clock, in hours.
    fn ages(files: &[(i64, &str)]) -> Vec<u64> {
        let at =
            |hours: i64| SystemTime::UNIX_EPOCH + Duration::from_hours((99_999 - hours) as u64);
        let files = files.iter().map(|&(hours, run)| (at(hours), run));
        let times = believable(files, at(0), Duration::from_hours(1));
        let age = |time| at(0).duration_since(time).unwrap().as_secs() / 3600;
        times.into_iter().map(age).collect()
    }

    #[test]
    fn a_restart_changes_no_age() {
        assert_eq!(ages(&[(1, "b"), (3, "a"), (200, "a")]), [1, 3, 200]);
    }

    #[test]
    fn a_wrong_clock_makes_no_file_older() {
        for error in [-9000, -72, 5, 72, 9000] {
            let now = [(error, "a"), (error + 1, "a"), (error + 2, "a")];
            assert_eq!(ages(&now), [0, 1, 2], "{error}");
        }
        assert_eq!(ages(&[(-9000, "b"), (0, "a"), (1, "a")]), [0, 0, 1]);
        assert_eq!(ages(&[(0, "a"), (1, "a"), (9000, "b")]), [0, 1, 1]);
    }
}
