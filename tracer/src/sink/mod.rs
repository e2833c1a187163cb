//! Gets intervals and text to where they go, without delaying the sampling.

pub mod destination;
pub mod queue;

use anyhow::Result;

use crate::model::Interval;

/// Something that takes a run's intervals, one after another.
pub trait Output: Send + 'static {
    fn write(&mut self, interval: Interval) -> Result<()>;

    /// Called once, after the last interval.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
