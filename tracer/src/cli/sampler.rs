//! The sampling loop of every live command: one interval after another, until something ends the run.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

use super::child::Child;
use super::signals::Stop;
use super::slow::SlowEpisodes;
use super::targets;
use crate::analysis::{self, IdleParents, Lineage};
use crate::model::{Interval, Pid, Selection};
use crate::source::live::{Live, Options, Schedule};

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
        let mut reading = self.source.cut(&self.schedule)?;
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

/// The selected rows of the live ledger.
pub struct SelectedRows {
    pub live: Live,
    pub idle_parents: IdleParents,
    lineage: Lineage,
    pub selection: Selection,
    slow: Option<SlowEpisodes>,
    have_all_exited: bool,
}

impl Sampler<SelectedRows> {
    /// Attaches the hooks, checks the selection against the machine, and starts the first interval.
    pub fn start(options: &Options, selection: &Selection, schedule: Schedule) -> Result<Self> {
        let stop = Stop::listen()?;
        let mut rows = SelectedRows::attach(options, selection)?;
        rows.begin(&schedule)?;
        Ok(Self::new(rows, stop, schedule))
    }
}

impl SelectedRows {
    pub fn attach(options: &Options, selection: &Selection) -> Result<Self> {
        let mut live = Live::attach(options, selection)?;
        targets::check_ids(selection, &live.living().collect())?;
        Ok(Self {
            slow: options
                .slow
                .map(|_| SlowEpisodes::start(&mut live, selection))
                .transpose()?,
            live,
            idle_parents: IdleParents::default(),
            lineage: Lineage::default(),
            selection: selection.clone(),
            have_all_exited: false,
        })
    }

    /// Starts the first interval. What it returns tells who is there, selected or not.
    pub fn begin(&mut self, schedule: &Schedule) -> Result<Interval> {
        let present = self.live.begin()?;
        targets::check_cgroups(&self.selection, &present.processes)?;
        self.live.plan(schedule)?;
        Ok(present)
    }

    /// Keeps the selected rows of an interval that has just been cut.
    pub fn select(&mut self, mut interval: Interval) -> Interval {
        self.lineage.mark(&mut interval);
        self.idle_parents.add(&interval, &self.selection);
        analysis::select_ids(&mut interval, &self.selection);
        let is_named = self.selection.has_ids() && !self.selection.command;
        self.have_all_exited = is_named && interval.processes.iter().all(|process| process.exited);
        analysis::narrow(&mut interval, &self.selection);
        interval
    }
}

impl Source for SelectedRows {
    type Reading = Interval;

    async fn wait(&mut self, _: &Schedule) -> Result<()> {
        while let Some(slow) = &mut self.slow {
            let pause = slow.poll(&mut self.live)?;
            if let Ok(outcome) = tokio::time::timeout(pause, self.live.wait()).await {
                return outcome;
            }
        }
        self.live.wait().await
    }

    fn await_exit(&self, pid: Pid) {
        self.live.await_exit(pid);
    }

    fn cut(&mut self, schedule: &Schedule) -> Result<Interval> {
        let interval = self.live.cut(schedule)?;
        Ok(self.select(interval))
    }

    fn complete(&mut self, interval: &mut Interval, is_last: bool) -> Result<()> {
        (self.slow.iter_mut()).try_for_each(|slow| slow.add_to(interval, &mut self.live, is_last))
    }

    fn elapsed(&self) -> Duration {
        self.live.elapsed()
    }

    fn is_over(&self) -> bool {
        self.have_all_exited
    }
}
