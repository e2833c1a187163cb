//! Which labels have series of their own, when there is room for only so many.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::text::{escaped, shorten};

/// The label of every group that has no series of its own.
pub const OTHER: &str = "other";
const MAX_LABEL_WIDTH: usize = 512;

/// Names that differ only in what a label can't show share it.
pub fn label(name: &str) -> String {
    shorten(&escaped(name), MAX_LABEL_WIDTH).into_owned()
}

/// A label that has not been active for this long gives way to one that is. Prometheus has long
/// since scraped its last values.
pub const RETIRING_NS: u64 = 15 * 60 * 1_000_000_000;

/// Its times are traced time.
#[derive(Default)]
pub struct Roster<K> {
    /// When each label was last active.
    members: BTreeMap<K, u64>,
    /// When each label gave way. It stays away as long again, so that no scraper sees it fall.
    retired: BTreeMap<K, u64>,
}

impl<K: Clone + Ord> Roster<K> {
    pub fn has(&self, label: &K) -> bool {
        self.members.contains_key(label)
    }

    /// Takes an interval's labels, each with how active it was. The most active get what room there is.
    pub fn admit(&mut self, mut labels: Vec<(&K, u64)>, room: usize, now_ns: u64) {
        self.retired
            .retain(|_, since_ns| now_ns - *since_ns < RETIRING_NS);
        // Members go first, so that none that is active again is retired.
        labels.sort_by_cached_key(|&(label, activity)| (!self.has(label), Reverse(activity)));
        for (label, activity) in labels {
            if self.retired.contains_key(label) {
                continue;
            }
            let fits = self.has(label) || self.members.len() < room;
            if !(fits || activity > 0 && self.retire(now_ns)) {
                break;
            }
            let active_ns = self.members.entry(label.clone()).or_default();
            if activity > 0 {
                *active_ns = now_ns;
            }
        }
    }

    /// Returns whether a label gave way.
    fn retire(&mut self, now_ns: u64) -> bool {
        let idlest = self.members.iter().min_by_key(|(_, active_ns)| **active_ns);
        let due = idlest.filter(|(_, active_ns)| now_ns - **active_ns >= RETIRING_NS);
        let Some(label) = due.map(|(label, _)| label.clone()) else {
            return false;
        };
        self.members.remove(&label);
        self.retired.insert(label, now_ns);
        true
    }
}
