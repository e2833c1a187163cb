//! The ledger as a table for people: one for each interval, and a summary at the end.

pub mod blame;
mod columns;
pub mod header;
pub mod lines;
mod span;

use std::io::Write;

use anyhow::Result;

pub use self::span::Span;
use super::findings::slow;
use super::services;
use crate::analysis::{Accumulator, Folding, Summary};
use crate::model::{By, Interval, Selection};
use crate::sink::Output;
use crate::sink::destination::Destination;
use crate::text::grid::{self, Screen, Style};

/// A header, its rows, and the services.
pub fn render(summary: &Summary, selection: &Selection, span: Span, screen: Screen) -> String {
    let lines = lines::of(summary, selection);
    let columns = columns::of(&lines, summary.total.length_ns, selection, span);
    let blame = blame::render(
        blame::subjects(summary, &lines, selection),
        &blame::Habits::of(&summary.total),
        screen,
    );
    let top = selection.top.unwrap_or(services::DEFAULT_TOP);
    let tables = services::Table::all(&summary.total, top);
    let services = String::from_iter(tables.iter().map(|table| table.render(screen)));
    screen.flow(&header::of(summary, span)) + &grid::render(columns, screen) + &blame + &services
}

pub struct Tables {
    to: Destination,
    selection: Selection,
    shows_intervals: bool,
    /// How many intervals have had a table of their own.
    shown: u64,
    sum: Accumulator,
}

impl Tables {
    pub fn new(to: Destination, selection: Selection, shows_intervals: bool) -> Self {
        Self {
            to,
            sum: Accumulator::new(Folding::table(&selection)),
            selection,
            shows_intervals,
            shown: 0,
        }
    }

    fn table(&self, summary: &Summary, span: Span) -> String {
        const EPISODES: usize = 5;
        let screen = self.to.screen();
        let lines = summary
            .total
            .slow
            .iter()
            .flat_map(|it| slow::lines(it, EPISODES));
        let lines: String = lines
            .map(|line| screen.wrap(&line, Style::Warning))
            .collect();
        let gap = if lines.is_empty() { "" } else { "\n" };
        render(summary, &self.selection, span, screen) + gap + &lines
    }
}

impl Output for Tables {
    fn write(&mut self, interval: Interval) -> Result<()> {
        if self.shows_intervals {
            let folded = Summary::new(interval.clone(), &self.selection);
            let table = self.table(&folded, Span::Interval);
            self.to.write_all(format!("\n{table}").as_bytes())?;
            self.shown += 1;
        }
        self.sum.add(interval);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let selection = &mut self.selection;
        // A build's pids mean nothing once it is over, but its programs do.
        if selection.command && selection.by.is_none() && !selection.wants_threads() {
            selection.by = Some(By::Comm);
        } else if self.shown == 1 {
            // The summary would say the same again.
            return Ok(());
        }
        if self.sum.is_empty() {
            return Ok(());
        }
        self.sum
            .total_mut()
            .slow
            .iter_mut()
            .for_each(|slow| slow.tidy());
        let table = self.table(self.sum.summary(), Span::Whole);
        Ok(self.to.write_all(format!("\n{table}").as_bytes())?)
    }
}
