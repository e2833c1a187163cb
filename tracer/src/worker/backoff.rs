//! Remembers what has stalled a worker, so that it isn't tried again at each sample.

use std::hash::{BuildHasher, Hash};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::process;

/// The pause before another try doubles from the first to the last.
const PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(64));
/// When this many of one group have stalled, the rest are taken to be on the same hung mount.
const STALLS_OF_A_GROUP: usize = 3;

/// What a job reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Subject {
    item: u64,
    group: u64,
}

impl Subject {
    /// Those of one `group`, such as a file system, are likely to hang together.
    pub fn new(item: impl Hash, group: impl Hash) -> Self {
        Self {
            item: FixedState::default().hash_one(item),
            group: FixedState::default().hash_one(group),
        }
    }

    /// One `part` of a process, such as its memory.
    pub fn of_process(pid: u32, part: &str) -> Self {
        Self::new((pid, part), pid)
    }

    /// A part that may stall while the whole doesn't.
    pub fn of_part(self, part: &str) -> Self {
        Self::new((self.item, part), (self.group, part))
    }
}

#[derive(Default)]
pub struct Backoff(HashMap<Subject, Stall>);

struct Stall {
    /// While it has not ended, it is still asleep there.
    worker: u32,
    pause: Duration,
    retry_at: Instant,
}

impl Backoff {
    pub fn add(&mut self, subject: Subject, worker: u32, now: Instant) {
        let pause = (self.0.get(&subject)).map_or(PAUSES.0, |last| PAUSES.1.min(2 * last.pause));
        let stall = Stall {
            worker,
            pause,
            retry_at: now + pause,
        };
        self.0.insert(subject, stall);
    }

    pub fn clear(&mut self, subject: Subject) {
        self.0.remove(&subject);
    }

    pub fn refuses(&mut self, subject: Subject, now: Instant) -> bool {
        // Nearly always nothing has stalled, and then a job costs no lock and no system call here.
        if self.0.is_empty() {
            return false;
        }
        let stuck = process::reap();
        let lasts =
            |stall: &Stall, grace| now < stall.retry_at + grace || stuck.contains(&stall.worker);
        self.0.retain(|_, stall| lasts(stall, PAUSES.1));
        let stalled = (self.0.iter())
            .filter(|(other, stall)| other.group == subject.group && lasts(stall, Duration::ZERO));
        let stalled: Vec<_> = stalled.map(|(other, _)| *other).collect();
        stalled.contains(&subject) || stalled.len() >= STALLS_OF_A_GROUP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_stalled_is_tried_again_after_a_pause_that_doubles_until_it_answers() {
        let (mut backoff, start, file) = (Backoff::default(), Instant::now(), Subject::new(1, 1));
        let at = |ms| start + Duration::from_millis(ms);
        backoff.add(file, 0, at(0));
        assert!(backoff.refuses(file, at(999)) && !backoff.refuses(file, at(1000)));
        backoff.add(file, 0, at(1000));
        assert!(backoff.refuses(file, at(2999)) && !backoff.refuses(file, at(3000)));
        backoff.clear(file);
        backoff.add(file, 0, at(3000));
        assert!(!backoff.refuses(file, at(4000)));
    }

    #[test]
    fn a_few_files_that_stall_speak_for_their_file_system_and_no_other() {
        let (mut backoff, now) = (Backoff::default(), Instant::now());
        for file in 1..=STALLS_OF_A_GROUP {
            assert!(!backoff.refuses(Subject::new(0, "nfs"), now));
            backoff.add(Subject::new(file, "nfs"), 0, now);
        }
        assert!(backoff.refuses(Subject::new(0, "nfs"), now));
        assert!(!backoff.refuses(Subject::new(0, "ext4"), now));
    }
}
