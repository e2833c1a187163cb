//! Drives the live ledger for a command: one interval after another, until something ends the run.

use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, value_parser};

use super::child::Child;
use super::signals::Stop;
use super::targets;
use crate::analysis::{self, IdleParents, Lineage};
use crate::host::cpus::CpuList;
use crate::model::{Interval, Selection};
use crate::source::live::{DEFAULT_MAX_THREADS, Live, Options, Schedule};

/// Settings of the kernel side.
#[derive(Args, Debug)]
#[command(next_help_heading = "Kernel side")]
pub struct Tuning {
    /// Room for this many threads, at about 700 bytes of kernel memory each
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_THREADS)]
    #[arg(value_parser = value_parser!(u32).range(16..=4_194_304))]
    max_threads: u32,
    /// Don't interrupt these CPUs at each interval. A thread that never switches there gets no cpu_ns
    #[arg(long, value_name = "LIST")]
    spare_cpus: Option<CpuList>,
    /// Show the kernel side's log messages, and each interval that --dir has stored
    #[arg(short, long)]
    pub verbose: bool,
}

impl Tuning {
    pub fn options(&self) -> Options {
        if self.verbose && log::set_logger(&KernelLog).is_ok() {
            log::set_max_level(log::LevelFilter::Debug);
        }
        Options {
            max_threads: self.max_threads,
            spared_cpus: self.spare_cpus.clone().unwrap_or_default().0,
            verbose: self.verbose,
            ..Options::default()
        }
    }
}

struct KernelLog;

impl log::Log for KernelLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("tracer_ebpf")
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            crate::text::say(format_args!("kernel: {}", record.args()));
        }
    }

    fn flush(&self) {}
}

pub struct Sampler {
    pub live: Live,
    pub stop: Stop,
    pub idle_parents: IdleParents,
    lineage: Lineage,
    selection: Selection,
    schedule: Schedule,
    intervals: u64,
    /// Set once the last interval has been given out.
    status: Option<ExitCode>,
}

impl Sampler {
    /// Attaches the hooks, checks the selection against the machine, and starts the first interval.
    pub fn start(options: &Options, selection: &Selection, schedule: Schedule) -> Result<Self> {
        let stop = Stop::listen()?;
        let mut live = Live::attach(options, selection)?;
        targets::check_ids(selection, &live.living().collect())?;
        targets::check_cgroups(selection, &live.begin()?.processes)?;
        live.plan(&schedule)?;
        Ok(Self {
            live,
            stop,
            idle_parents: IdleParents::default(),
            lineage: Lineage::default(),
            selection: selection.clone(),
            schedule,
            intervals: 0,
            status: None,
        })
    }

    /// The selected rows of the next interval, or `None` after the last. It is safe to cancel.
    pub async fn next(&mut self, child: &mut Child) -> Result<Option<Interval>> {
        if self.status.is_some() {
            return Ok(None);
        }
        // Ctrl-C reaches the command too, and then it is the signal that ends the run.
        self.status = tokio::select! {
            biased;
            result = self.live.wait() => result.map(|()| None)?,
            () = self.stop.requested() => Some(ExitCode::SUCCESS),
            exit = child.exit() => {
                let (pid, status) = exit?;
                self.live.await_exit(pid);
                Some(status)
            }
        };
        self.live.end_now()?;
        let mut interval = self.live.collect()?;
        self.live.plan(&self.schedule)?;
        self.intervals += 1;

        self.lineage.mark(&mut interval);
        self.idle_parents.add(&interval, &self.selection);
        analysis::select_ids(&mut interval, &self.selection);
        let is_over = self.schedule.is_over(self.intervals, self.live.elapsed());
        if is_over || self.all_have_exited(&interval) {
            self.status.get_or_insert(ExitCode::SUCCESS);
        }
        analysis::narrow(&mut interval, &self.selection);
        Ok(Some(interval))
    }

    /// What tracer should exit with.
    pub fn status(&self) -> ExitCode {
        self.status.unwrap_or(ExitCode::SUCCESS)
    }

    fn all_have_exited(&self, interval: &Interval) -> bool {
        let is_named = self.selection.has_ids() && !self.selection.command;
        is_named && interval.processes.iter().all(|process| process.exited)
    }
}
