//! What an interval lost, and what could not be measured in it.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    /// Threads that had no slot for some of the interval.
    pub threads: u64,
    /// Those of them that were born in it. The others were counted in the interval before too.
    pub new_threads: u64,
    /// Exits whose time or whose row is missing.
    pub exits: u64,
    /// Changes of state that the kernel never delivered.
    pub transitions: u64,
    /// Times the kernel skipped a hook because it was already running.
    pub recursion_misses: u64,
    /// In a profile: stacks that the ring had no room for, and switches whose call site the map had none for.
    pub stacks: u64,
    pub call_sites: u64,
    /// Requests and calls whose connection or service the hooks had no room for.
    pub requests: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Health {
    pub lost: Lost,
    /// Later intervals that were merged into this one, because the output was not keeping up.
    pub merged_intervals: u64,
    /// The reason for each figure that is missing, by the figure's name.
    pub unavailable: BTreeMap<String, String>,
}

impl Health {
    /// The entry of `unavailable` that says that a capture is cut short.
    pub const CAPTURE: &str = "capture";

    pub fn is_complete(&self) -> bool {
        self.lost == Lost::default()
    }

    /// Makes a sum count each thread without a slot again, though it may be in the sum already.
    pub fn count_lost_threads_as_new(&mut self) {
        self.lost.new_threads = self.lost.threads;
    }

    /// Adds a later interval's.
    pub fn add(&mut self, other: Self) {
        let threads = self.lost.threads.saturating_add(other.lost.new_threads);
        self.lost.threads = threads.max(other.lost.threads);
        self.lost.new_threads = self.lost.new_threads.saturating_add(other.lost.new_threads);
        self.lost.exits = self.lost.exits.saturating_add(other.lost.exits);
        self.lost.transitions = self.lost.transitions.saturating_add(other.lost.transitions);
        self.lost.recursion_misses = self
            .lost
            .recursion_misses
            .saturating_add(other.lost.recursion_misses);
        self.lost.stacks = self.lost.stacks.saturating_add(other.lost.stacks);
        self.lost.call_sites = self.lost.call_sites.saturating_add(other.lost.call_sites);
        self.lost.requests = self.lost.requests.saturating_add(other.lost.requests);
        self.merged_intervals = self.merged_intervals.saturating_add(other.merged_intervals);
        self.unavailable.extend(other.unavailable);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_has_no_slot_for_several_intervals_counts_once() {
        let mut sum = Health::default();
        for (threads, new_threads) in [(100, 0), (100, 0), (105, 5), (105, 0), (0, 0)] {
            let mut interval = Health::default();
            (interval.lost.threads, interval.lost.new_threads) = (threads, new_threads);
            sum.add(interval);
        }
        assert_eq!(sum.lost.threads, 105);
    }
}
