//! Which intervals have been read: to count each once, and to find the gaps between them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use super::head::Head;
use crate::model::{InputStats, Interval, Name, TimeFilter, TimeRange};

/// Times are stored to the millisecond, and the wall clock is slewed.
const SLACK: SignedDuration = SignedDuration::from_millis(5);
/// An interval is on the disk within this long after its end.
const STORING: SignedDuration = SignedDuration::from_secs(2);

/// Intervals of one run that follow one another.
#[derive(Clone)]
struct Stretch {
    last_seq: u64,
    host: Name,
    from: Timestamp,
    to: Timestamp,
    /// The length of the last one.
    pace: SignedDuration,
}

impl Stretch {
    /// The monotonic clock stands still in a suspend, so that shows only on the wall clock.
    fn meets(&self, next: &Self) -> bool {
        next.from.duration_since(self.to) < SignedDuration::from_secs(1)
    }
}

#[derive(Default)]
pub struct Coverage {
    /// Each run's stretches, by their first `seq`. Its size is that of the gaps, not of the intervals.
    runs: HashMap<String, BTreeMap<u64, Stretch>>,
    /// The hosts of the dumps that are outside the window.
    other_hosts: BTreeSet<String>,
    /// The runs that go on after it.
    continued: HashSet<String>,
}

/// A report belongs to no run, so only its time tells it from another.
fn run_of(head: &Head) -> String {
    match head.run.as_str() {
        "" => head.end.to_string(),
        run => run.to_owned(),
    }
}

impl Coverage {
    pub fn has(&self, head: &Head) -> bool {
        let before = self
            .runs
            .get(&run_of(head))
            .and_then(|run| run.range(..=head.seq).next_back());
        before.is_some_and(|(_, stretch)| head.seq <= stretch.last_seq)
    }

    /// Takes a dump that is outside the window.
    pub fn pass_over(&mut self, head: &Head, window: TimeFilter) {
        self.other_hosts.extend(head.host.clone());
        if window.ends_before(head.end) {
            self.continued.insert(run_of(head));
        }
    }

    pub fn add(&mut self, head: &Head, interval: &Interval) {
        let run = self.runs.entry(run_of(head)).or_default();
        let from = interval.start().unwrap_or(head.end);
        let mut new = Stretch {
            last_seq: head.seq,
            host: interval.origin.host.clone(),
            from,
            to: head.end,
            pace: head.end.duration_since(from),
        };
        let next = head
            .seq
            .checked_add(1)
            .filter(|seq| run.get(seq).is_some_and(|next| new.meets(next)));
        if let Some(next) = next.and_then(|seq| run.remove(&seq)) {
            (new.last_seq, new.to, new.pace) = (next.last_seq, next.to, next.pace);
        }
        match run.range_mut(..head.seq).next_back() {
            Some((_, last)) if last.last_seq + 1 == head.seq && last.meets(&new) => {
                (last.last_seq, last.to, last.pace) = (new.last_seq, new.to, new.pace)
            }
            _ => drop(run.insert(head.seq, new)),
        }
    }

    /// Lists what is covered, the gaps and the overlaps.
    pub fn settle(&self, window: TimeFilter, now: Timestamp, stats: &mut InputStats) {
        let mut stretches: Vec<_> = (self.runs.iter())
            .flat_map(|(run, stretches)| stretches.values().map(move |stretch| (stretch, run)))
            .collect();
        stretches.sort_by_key(|(stretch, _)| (&stretch.host, stretch.from));
        for of_host in stretches.chunk_by(|a, b| a.0.host == b.0.host) {
            let (first, mut last) = (of_host[0].0, of_host[0]);
            let range = |from, to| TimeRange {
                host: first.host.clone(),
                from,
                to,
            };
            let early = (window.since).filter(|&since| first.from.duration_since(since) > SLACK);
            stats.gaps.extend(early.map(|at| range(at, first.from)));
            for &(next, run) in &of_host[1..] {
                let reached = last.0.to;
                let apart = next.from.duration_since(reached);
                if apart > SLACK {
                    stats.gaps.push(range(reached, next.from));
                } else if apart < -SLACK {
                    stats.overlaps.push(range(next.from, reached.min(next.to)));
                }
                if next.to >= reached {
                    last = (next, run);
                }
            }
            let (last, run) = last;
            // The end of the window may lie in an interval that ends after it, or that has yet to end.
            let is_in_next = |time: Timestamp| time.duration_since(last.to) <= last.pace + STORING;
            match window.until {
                Some(until) if until.duration_since(last.to) <= SLACK => {}
                Some(until) if self.continued.contains(run) && is_in_next(until) => {}
                _ if window.is_whole() || (now >= last.to && is_in_next(now)) => {}
                Some(until) => stats.gaps.push(range(last.to, until)),
                None => stats.ended.push(range(first.from, last.to)),
            }
            stats.spans.push(range(first.from, last.to));
        }
        let is_absent = |host: &&String| {
            let found = (stats.spans).binary_search_by(|span| (*span.host).cmp(host));
            found.is_err()
        };
        let absent = self.other_hosts.iter().filter(is_absent);
        stats.absent = absent.map(|host| host.as_str().into()).collect();
    }
}
