//! The sum of a run's intervals, in memory that doesn't grow with the number of processes that pass.

use super::Folds;
use crate::model::{By, Interval, Selection};

/// Past this many rows, every process that has exited is folded, however long it lived.
const MAX_ROWS: usize = 20_000;

/// An interval, with the processes that were folded out of it.
#[derive(Clone, Debug)]
pub struct Summary {
    pub total: Interval,
    pub folds: Folds,
    /// Whether short-lived processes keep their own rows, as they must to show their threads.
    keeps_threads: bool,
}

impl Summary {
    pub fn new(first: Interval, selection: &Selection) -> Self {
        let mut summary = Self {
            total: first,
            folds: Folds::default(),
            keeps_threads: selection.by == Some(By::Thread) || !selection.tids.is_empty(),
        };
        summary.fold();
        summary
    }

    pub fn extend(&mut self, later: Interval) {
        self.total.extend(later);
        self.fold();
    }

    /// How many processes were seen, and how many of them exited.
    pub fn process_counts(&self) -> (u64, u64) {
        let folded: u64 = self.folds.iter().map(|fold| fold.count).sum();
        let rows = &self.total.processes;
        let exited = rows.iter().filter(|process| process.exited).count();
        let others: u64 = rows.iter().map(|process| process.others).sum();
        (folded + others + rows.len() as u64, folded + exited as u64)
    }

    fn fold(&mut self) {
        let total = &mut self.total;
        if total.processes.len().max(total.threads.len()) > MAX_ROWS {
            self.folds.take_from(total, |process| process.exited);
            total.threads.retain(|thread| !thread.exited());
        } else if !self.keeps_threads {
            self.folds.take_from(total, |p| {
                p.is_short_lived() || (p.exited && (p.others > 0 || p.kin().is_short_lived))
            });
        }
    }
}
