//! Which intervals have been read: to count each once, and to find the gaps between them.

use std::collections::{BTreeMap, HashMap};

use jiff::{SignedDuration, Timestamp};

use super::head::Head;
use crate::model::{InputStats, Interval, Name, TimeRange};

/// Times are stored to the millisecond, and the wall clock is slewed.
const SLACK: SignedDuration = SignedDuration::from_millis(5);

/// Intervals of one run that follow one another.
#[derive(Clone)]
struct Stretch {
    last_seq: u64,
    host: Name,
    from: Timestamp,
    to: Timestamp,
}

impl Stretch {
    /// The monotonic clock stands still in a suspend, so that shows only on the wall clock.
    fn meets(&self, next: &Self) -> bool {
        next.from.duration_since(self.to) < SignedDuration::from_secs(1)
    }
}

/// Each run's stretches, by their first `seq`. Its size is that of the gaps, not of the intervals.
#[derive(Default)]
pub struct Coverage(HashMap<String, BTreeMap<u64, Stretch>>);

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
            .0
            .get(&run_of(head))
            .and_then(|run| run.range(..=head.seq).next_back());
        before.is_some_and(|(_, stretch)| head.seq <= stretch.last_seq)
    }

    pub fn add(&mut self, head: &Head, interval: &Interval) {
        let run = self.0.entry(run_of(head)).or_default();
        let mut new = Stretch {
            last_seq: head.seq,
            host: interval.origin.host.clone(),
            from: interval.start().unwrap_or(head.end),
            to: head.end,
        };
        let next = head
            .seq
            .checked_add(1)
            .filter(|seq| run.get(seq).is_some_and(|next| new.meets(next)));
        if let Some(next) = next.and_then(|seq| run.remove(&seq)) {
            (new.last_seq, new.to) = (next.last_seq, next.to);
        }
        match run.range_mut(..head.seq).next_back() {
            Some((_, last)) if last.last_seq + 1 == head.seq && last.meets(&new) => {
                (last.last_seq, last.to) = (new.last_seq, new.to)
            }
            _ => drop(run.insert(head.seq, new)),
        }
    }

    /// Lists the gaps and the overlaps.
    pub fn settle(&self, stats: &mut InputStats) {
        let mut stretches: Vec<_> = self.0.values().flat_map(BTreeMap::values).collect();
        stretches.sort_by_key(|stretch| (&stretch.host, stretch.from));
        for of_host in stretches.chunk_by(|a, b| a.host == b.host) {
            let mut reached = of_host[0].to;
            for next in &of_host[1..] {
                let seam = |from, to| TimeRange {
                    host: next.host.clone(),
                    from,
                    to,
                };
                let apart = next.from.duration_since(reached);
                if apart > SLACK {
                    stats.gaps.push(seam(reached, next.from));
                } else if apart < -SLACK {
                    stats.overlaps.push(seam(next.from, reached.min(next.to)));
                }
                reached = reached.max(next.to);
            }
        }
    }
}
