//! Turns the model into text, and gets it to where it goes.

pub mod csv;
pub mod destination;
pub mod diff;
pub mod dump;
pub mod events;
pub mod findings;
pub mod grid;
pub mod html;
pub mod json;
pub mod losses;
pub mod party;
pub mod profile;
pub mod queue;
pub mod ranges;
pub mod stat;
pub mod table;
pub mod text;
pub mod timeline;
pub mod units;

use anyhow::Result;

use crate::model::Interval;

/// How many rows a table has without `--top`.
pub const DEFAULT_TOP: usize = 20;

/// Something that takes a run's intervals, one after another.
pub trait Output: Send + 'static {
    fn write(&mut self, interval: Interval) -> Result<()>;

    /// Called once, after the last interval.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
