//! Takes `tracer stat` from one interval to the next, until something ends the run.

use std::process::ExitCode;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep_until};

use super::ledger::Ledger;
use super::printer::Printer;
use super::tally::Tally;
use crate::cli::child::Child;
use crate::cli::signals::{PATIENCE, Stop};
use crate::source::live::Schedule;

pub struct Run {
    pub tally: Tally,
    pub ledger: Ledger,
    pub child: Child,
    pub stop: Stop,
    pub began: Instant,
}

impl Run {
    pub async fn until_over(
        mut self,
        schedule: Schedule,
        mut printer: Printer,
    ) -> Result<ExitCode> {
        let mut intervals = 0;
        loop {
            let status = self
                .wait(self.began + schedule.next_end(self.began.elapsed()))
                .await?;
            let is_over = schedule.is_over(intervals + 1, self.began.elapsed());
            let (sample, ledger) = (self.tally.sample()?, self.ledger.cut()?);
            // Counters only grow, so a slow reader makes the next interval longer and loses nothing.
            let printing = tokio::task::spawn_blocking(move || {
                printer.print(&sample, intervals, ledger).map(|()| printer)
            });
            printer = tokio::select! {
                printed = printing => printed??,
                () = self.stop.patience(PATIENCE) => bail!("the output is not being read, so the last counts were not written"),
            };
            intervals += 1;
            if status.is_some() || is_over {
                return Ok(status.unwrap_or(ExitCode::SUCCESS));
            }
        }
    }

    /// Waits for an interval's end. If the run ends first, returns its exit status.
    async fn wait(&mut self, end: Instant) -> Result<Option<ExitCode>> {
        // A signal may have come while the last interval was being written.
        if self.stop.was_requested {
            return Ok(Some(ExitCode::SUCCESS));
        }
        loop {
            let next_look = Instant::now() + self.tally.look()?;
            if self.tally.is_over() {
                return Ok(Some(ExitCode::SUCCESS));
            }
            // Ctrl-C reaches the command too, and then it is the signal that ends the run.
            tokio::select! {
                biased;
                () = self.stop.requested() => return Ok(Some(ExitCode::SUCCESS)),
                exit = self.child.exit() => {
                    let (pid, status) = exit?;
                    self.ledger.await_exit(pid);
                    return Ok(Some(status));
                }
                () = sleep_until(end) => return Ok(None),
                () = sleep_until(next_look) => {}
                tended = self.ledger.tend() => tended?,
            }
        }
    }
}
