//! The source of most live commands: the ledger's selected rows.

use std::time::Duration;

use anyhow::Result;
use tracer_common::stacks::capture;

use super::sampler::{Sampler, Source};
use super::signals::Stop;
use super::slow::SlowEpisodes;
use super::targets;
use crate::analysis::waits::Rules;
use crate::analysis::{self, IdleParents, Lineage};
use crate::model::{Interval, Pid, Selection};
use crate::source::live::{Live, Options, Schedule};
use crate::source::stacks::OnlyProfile;

/// What reads the stacks of a run that takes some. The first reads those of `--profile` too.
enum StackReader {
    Slow(Box<SlowEpisodes>),
    Profile(Box<OnlyProfile>),
}

/// The selected rows of the live ledger.
pub struct SelectedRows {
    pub live: Live,
    pub idle_parents: IdleParents,
    lineage: Lineage,
    pub selection: Selection,
    stacks: Option<StackReader>,
    have_all_exited: bool,
}

impl Sampler<SelectedRows> {
    /// Attaches the hooks, checks the selection against the machine, and starts the first interval.
    pub fn start(
        options: &Options,
        selection: &Selection,
        schedule: Schedule,
        rules: Rules,
    ) -> Result<Self> {
        let stop = Stop::listen()?;
        let mut rows = SelectedRows::attach(options, selection, rules)?;
        rows.begin(&schedule)?;
        Ok(Self::new(rows, stop, schedule))
    }
}

impl SelectedRows {
    /// `rules` are for `--slow`.
    pub fn attach(options: &Options, selection: &Selection, rules: Rules) -> Result<Self> {
        let mut live = Live::attach(options, selection)?;
        targets::check_ids(selection, &live.living().collect())?;
        let stacks = match options.slow {
            Some(_) => Some(StackReader::Slow(
                SlowEpisodes::start(&mut live, selection, rules)?.into(),
            )),
            None if options.stacks & capture::STANDING != 0 => {
                Some(StackReader::Profile(OnlyProfile::start(&mut live)?.into()))
            }
            None => None,
        };
        Ok(Self {
            stacks,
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
        while let Some(stacks) = &mut self.stacks {
            let pause = match stacks {
                StackReader::Slow(slow) => slow.poll(&mut self.live)?,
                StackReader::Profile(profile) => profile.poll(&self.live),
            };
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
        match &mut self.stacks {
            Some(StackReader::Slow(slow)) => slow.add_to(interval, &mut self.live, is_last)?,
            Some(StackReader::Profile(profile)) => profile.add_to(interval, &self.live, is_last),
            None => {}
        }
        Ok(())
    }

    fn elapsed(&self) -> Duration {
        self.live.elapsed()
    }

    fn is_over(&self) -> bool {
        self.have_all_exited
    }
}
