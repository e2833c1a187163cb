//! A total whose memory doesn't grow with the number of processes that came and went.

use super::Folds;
use crate::model::{By, Interval, Selection};

/// Past this many rows in a table, every process that has exited is folded, however long it lived.
const MAX_TABLE_ROWS: usize = 20_000;
/// A report folds the processes that have exited when their rows are this many.
const MAX_EXITED_ROWS: usize = 50_000;

/// Which of the processes that have exited give up their own rows.
#[derive(Clone, Copy, Default)]
pub enum Folding {
    #[default]
    Never,
    /// Short-lived processes do, unless they must show their threads.
    Table {
        keeps_threads: bool,
    },
    Report,
}

impl Folding {
    pub fn table(selection: &Selection) -> Self {
        Self::Table {
            keeps_threads: selection.by == Some(By::Thread) || !selection.tids.is_empty(),
        }
    }
}

/// An interval, with the processes that were folded out of it.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub total: Interval,
    pub folds: Folds,
}

impl Summary {
    /// One interval, folded for a table.
    pub fn new(total: Interval, selection: &Selection) -> Self {
        let mut summary = Self {
            total,
            folds: Folds::default(),
        };
        summary.fold(Folding::table(selection), 0);
        summary
    }

    /// How many processes were seen, and how many of them exited.
    pub fn process_counts(&self) -> (u64, u64) {
        let folded: u64 = self.folds.iter().map(|fold| fold.count).sum();
        let rows = &self.total.processes;
        let exited = rows.iter().filter(|process| process.exited).count();
        let others: u64 = rows.iter().map(|process| process.others).sum();
        let grouped: u64 = self
            .total
            .groups
            .iter()
            .map(|group| group.process_count)
            .sum();
        (
            folded + others + grouped + rows.len() as u64,
            folded + exited as u64,
        )
    }

    /// Returns whether any row may have been taken out.
    pub(super) fn fold(&mut self, folding: Folding, exited_rows: usize) -> bool {
        let total = &mut self.total;
        let is_full = match folding {
            Folding::Never => false,
            Folding::Table { .. } => {
                total.processes.len().max(total.threads.len()) > MAX_TABLE_ROWS
            }
            Folding::Report => exited_rows > MAX_EXITED_ROWS,
        };
        if is_full {
            self.folds.take_from(total, |process| process.exited);
            total.threads.retain(|thread| !thread.exited());
        } else if let Folding::Table {
            keeps_threads: false,
        } = folding
        {
            self.folds.take_from(total, |p| {
                p.is_short_lived() || (p.exited && (p.others > 0 || p.family_key().is_short_lived))
            });
        } else {
            return false;
        }
        true
    }
}
