//! `why`: sums each selected process's collections of garbage.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::critical_path::Members;
use super::timeline::{Timelines, joined};
use crate::model::explanation::Collections;
use crate::model::{Pid, Threads};

#[derive(Default)]
pub struct CollectionTotals {
    by_process: BTreeMap<Pid, (Threads, Collections)>,
    /// Up to when they have been counted.
    counted_ns: u64,
}

impl CollectionTotals {
    pub fn settle(&mut self, timelines: &Timelines, end_ns: u64) {
        let from_ns = std::mem::replace(&mut self.counted_ns, end_ns).max(timelines.start_ns);
        let mut found = BTreeMap::new();
        for (_, thread) in timelines.selected() {
            let parts = thread.collecting.within((from_ns, end_ns));
            for (_, part) in parts.filter(|(is_collecting, _)| **is_collecting) {
                let (_, parts) = found.entry(thread.who.pid).or_insert((thread, Vec::new()));
                parts.push(part);
            }
        }
        for (pid, (thread, parts)) in found {
            let new = || {
                (
                    Members::of(&thread.who).group(thread.family),
                    Collections::default(),
                )
            };
            let (_, totals) = self.by_process.entry(pid).or_insert_with(new);
            for ns in joined(parts).into_iter().map(|it| it.1 - it.0) {
                totals.ns += ns;
                if ns >= Collections::LONG_NS {
                    (totals.long, totals.max_ns) = (totals.long + 1, totals.max_ns.max(ns));
                }
            }
        }
    }

    /// The most time first.
    pub fn finish(self) -> Vec<(Threads, Collections)> {
        let mut all = Vec::from_iter(self.by_process.into_values());
        all.sort_by_key(|(_, totals)| Reverse(totals.ns));
        all
    }
}
