//! The sampling loop of every live command: one interval after another, until something ends the run.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::child::Child;
use super::signals::Stop;
use crate::model::Pid;
use crate::source::live::Schedule;

/// What is measured, an interval at a time.
pub trait Source {
    type Reading;

    /// Waits for the interval's end, or until nothing is left to watch. It is safe to cancel.
    async fn wait(&mut self, schedule: &Schedule) -> Result<()>;
    /// Lets the hooks see the last of a command that has exited.
    fn await_exit(&self, pid: Pid);
    /// Ends the interval, and starts the next.
    fn cut(&mut self, schedule: &Schedule) -> Result<Self::Reading>;
    /// Adds to a reading what depends on whether another will follow.
    fn complete(&mut self, _: &mut Self::Reading, _is_last: bool) -> Result<()> {
        Ok(())
    }
    /// How long the intervals so far have taken.
    fn elapsed(&self) -> Duration;
    /// Whether all that was named has exited.
    fn is_over(&self) -> bool;
}

pub struct Sampler<S> {
    pub source: S,
    pub stop: Stop,
    schedule: Schedule,
    intervals: u64,
    /// Set once the last interval has been given out.
    status: Option<ExitCode>,
}

impl<S: Source> Sampler<S> {
    pub fn new(source: S, stop: Stop, schedule: Schedule) -> Self {
        Self {
            source,
            stop,
            schedule,
            intervals: 0,
            status: None,
        }
    }

    /// The next interval, or `None` after the last. It is safe to cancel.
    pub async fn next(&mut self, child: &mut Child) -> Result<Option<S::Reading>> {
        if self.status.is_some() {
            return Ok(None);
        }
        self.status = self.wait(child).await?;
        let mut schedule = self.schedule;
        if self.status.is_some() {
            // The source holds nothing back from an interval that it knows to be the last.
            schedule.count = Some(self.intervals + 1);
        }
        let mut reading = self.source.cut(&schedule)?;
        self.intervals += 1;
        if self.schedule.is_over(self.intervals, self.source.elapsed()) || self.source.is_over() {
            self.status.get_or_insert(ExitCode::SUCCESS);
        }
        self.source.complete(&mut reading, self.status.is_some())?;
        Ok(Some(reading))
    }

    /// The same, while it calls `poll` as often as that asks for.
    pub async fn next_polling(
        &mut self,
        child: &mut Child,
        mut poll: impl FnMut(&mut S) -> Result<Duration>,
    ) -> Result<Option<S::Reading>> {
        loop {
            let pause = poll(&mut self.source)?;
            if let Ok(reading) = tokio::time::timeout(pause, self.next(child)).await {
                return reading;
            }
        }
    }

    /// Waits for the interval's end. If the run ends first, returns its exit status.
    async fn wait(&mut self, child: &mut Child) -> Result<Option<ExitCode>> {
        // A signal may have come while the last interval was being written.
        if self.stop.was_requested {
            return Ok(Some(ExitCode::SUCCESS));
        }
        // Ctrl-C reaches the command too, and then it is the signal that ends the run.
        tokio::select! {
            biased;
            result = self.source.wait(&self.schedule) => result.map(|()| None),
            () = self.stop.requested() => Ok(Some(ExitCode::SUCCESS)),
            exit = child.exit() => {
                let (pid, status) = exit?;
                self.source.await_exit(pid);
                Ok(Some(status))
            }
        }
    }

    /// What tracer should exit with.
    pub fn status(&self) -> ExitCode {
        self.status.unwrap_or(ExitCode::SUCCESS)
    }
}
