//! The intervals that the screen moves through: the last few of a live run, or all of a recording.

use std::collections::BTreeMap;

use anyhow::Result;
use jiff::Timestamp;

use crate::analysis::{self, Lineage, Tree};
use crate::model::{Interval, Selection};
use crate::source::stored::Replay;

/// How many intervals a row's history shows at most.
pub const HISTORY: usize = 30;
/// How many intervals of a live run can be stepped back to.
const KEPT: usize = 60;

#[derive(Default)]
pub struct IntervalHistory {
    /// By number. Of a recording, those near the present one.
    intervals: BTreeMap<usize, Interval>,
    pub number: usize,
    pub is_paused: bool,
    stored: Option<(Replay, Selection, Tree)>,
}

impl IntervalHistory {
    pub fn live() -> Self {
        Self::default()
    }

    pub fn stored(replay: Replay, selection: Selection) -> Result<Self> {
        let mut history = Self {
            stored: Some((replay, selection, Tree::default())),
            is_paused: true,
            ..Self::default()
        };
        history.go(0)?;
        Ok(history)
    }

    pub fn is_live(&self) -> bool {
        self.stored.is_none()
    }

    pub fn len(&self) -> usize {
        match &self.stored {
            Some((replay, ..)) => replay.len(),
            None => self
                .intervals
                .last_key_value()
                .map_or(0, |(last, _)| last + 1),
        }
    }

    /// Adds a live interval. The one on the screen stays, however long the pause.
    pub fn append(&mut self, interval: Interval) {
        let newest = self.len();
        self.intervals.insert(newest, interval);
        if !self.is_paused {
            self.number = newest;
        }
        let shown = self.number.saturating_sub(HISTORY)..=self.number;
        self.intervals
            .retain(|number, _| number + KEPT > newest || shown.contains(number));
    }

    pub fn present(&self) -> Option<&Interval> {
        self.intervals.get(&self.number)
    }

    /// The present interval and those before it, the oldest first.
    pub fn recent(&self) -> impl Iterator<Item = &Interval> {
        let host = self.present().map(|interval| &interval.origin.host);
        let recent = self
            .intervals
            .range(self.number.saturating_sub(HISTORY - 1)..=self.number);
        recent
            .map(|entry| entry.1)
            .filter(move |interval| Some(&interval.origin.host) == host)
    }

    /// How long the host had no interval, just before the present one.
    pub fn gap_ns(&self) -> Option<u64> {
        let start = self.present()?.start()?;
        let ends: Vec<_> = self.recent().filter_map(|interval| interval.end).collect();
        let gap = start.duration_since(*ends.iter().rev().nth(1)?);
        // Times are stored to the millisecond, and the wall clock is slewed.
        (u64::try_from(gap.as_nanos()).ok()).filter(|&ns| ns >= 100_000_000)
    }

    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        match &self.stored {
            Some((replay, ..)) => Some(replay.span()),
            None => {
                let ends = || self.intervals.values().filter_map(|interval| interval.end);
                ends().min().zip(ends().max())
            }
        }
    }

    pub fn toggle_pause(&mut self) -> Result<()> {
        self.is_paused = !self.is_paused;
        if self.is_live() && !self.is_paused {
            self.go(usize::MAX)
        } else {
            Ok(())
        }
    }

    pub fn step(&mut self, steps: isize) -> Result<()> {
        self.go(self.number.saturating_add_signed(steps))
    }

    pub fn jump(&mut self, time: Timestamp) -> Result<()> {
        let number = match &self.stored {
            Some((replay, ..)) => replay.number_at(time),
            None => (self
                .intervals
                .iter()
                .find(|entry| entry.1.end >= Some(time)))
            .map_or(usize::MAX, |entry| *entry.0),
        };
        self.go(number)
    }

    /// Moves to an interval, or to the nearest that there is.
    pub fn go(&mut self, number: usize) -> Result<()> {
        let (len, number) = (self.len(), number.min(self.len().saturating_sub(1)));
        let Some((replay, selection, tree)) = &mut self.stored else {
            self.number = self
                .intervals
                .range(number..)
                .next()
                .map_or(0, |entry| *entry.0);
            return Ok(());
        };
        self.number = number;
        if (number.saturating_sub(HISTORY)..=number).all(|near| self.intervals.contains_key(&near))
        {
            return Ok(());
        }
        // A compressed file is read from its start each time, so read enough for many steps.
        let near = number.saturating_sub(2 * HISTORY)..len.min(number + HISTORY);
        self.intervals = near.clone().zip(replay.read(near)?).collect();
        let mut lineage = Lineage::default();
        for interval in self.intervals.values_mut() {
            lineage.mark(interval);
            tree.mark(interval, selection.tree);
            analysis::select_ids(interval, selection);
            analysis::narrow(interval, selection);
            analysis::narrow_groups(interval, selection);
        }
        Ok(())
    }
}
