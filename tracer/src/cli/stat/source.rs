//! The counters and the ledger under them, as the sampling loop drives them.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::counters::StatCounters;
use super::ledger::OptionalLedger;
use crate::cli::sampler::Source;
use crate::counter::measurement::Measurement;
use crate::model::{Interval, Pid};
use crate::source::live::Schedule;

pub struct Counting {
    counters: StatCounters,
    ledger: OptionalLedger,
    began: Instant,
    /// From `began` to the last cut.
    elapsed: Duration,
    is_over: bool,
}

impl Counting {
    pub fn new(counters: StatCounters, ledger: OptionalLedger, began: Instant) -> Self {
        Self {
            counters,
            ledger,
            began,
            elapsed: Duration::ZERO,
            is_over: false,
        }
    }
}

impl Source for Counting {
    /// The counts, and the ledger's interval or the reason why there is none.
    type Reading = (Measurement, Result<Interval, String>);

    async fn wait(&mut self, schedule: &Schedule) -> Result<()> {
        let end = self.began + schedule.next_end(self.began.elapsed());
        loop {
            let next_look = Instant::now() + self.counters.look()?;
            self.is_over = self.counters.is_over();
            if self.is_over {
                return Ok(());
            }
            tokio::select! {
                biased;
                () = sleep_until(end) => return Ok(()),
                () = sleep_until(next_look) => {}
                tended = self.ledger.tend() => tended?,
            }
        }
    }

    fn await_exit(&self, pid: Pid) {
        self.ledger.await_exit(pid);
    }

    fn cut(&mut self, _: &Schedule) -> Result<Self::Reading> {
        self.elapsed = self.began.elapsed();
        Ok((self.counters.sample()?, self.ledger.cut()?))
    }

    fn elapsed(&self) -> Duration {
        self.elapsed
    }

    fn is_over(&self) -> bool {
        self.is_over
    }
}
