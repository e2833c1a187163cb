//! The recordings that `report`, `diff`, `profile -i` and `top -i` read: dumps, or perf.data files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::when::When;
use super::{Usage, recording};
use crate::analysis::{Report, ReportBuilder};
use crate::model::{By, InputStats, Interval, Selection, TimeFilter};
use crate::perf::Reader;
use crate::source::stored::{self, Archive, Kind, Stored};
use crate::text::units::between;

/// Far more than a host has alive at once. Those that exit are folded long before this.
const MAX_ROWS: usize = 640_000;

/// A part of a recording.
#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Time")]
pub struct Period {
    /// Only intervals that end after this time, such as 14:30, '2026-12-25 14:30' or '10m ago'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<When>,
    /// Only intervals that end by this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub until: Option<When>,
}

impl Period {
    pub fn is_whole(&self) -> bool {
        self.since.is_none() && self.until.is_none()
    }

    pub fn refuse_for_perf(&self) -> Result<()> {
        ensure!(
            self.is_whole(),
            Usage("a perf.data file is one interval, so it can't be cut by time".into())
        );
        Ok(())
    }
}

pub enum Inputs {
    Dumps(Archive),
    Perf(Vec<Stored>),
}

impl Inputs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        paths
            .iter()
            .try_for_each(|path| recording::refuse_terminal(path))?;
        let files = stored::find(paths)?;
        match files.iter().filter(|file| file.kind == Kind::Perf).count() {
            0 => Ok(Self::Dumps(Archive::new(files))),
            count if count == files.len() => Ok(Self::Perf(files)),
            _ => bail!("dumps and perf.data files don't add up: report each kind alone"),
        }
    }

    /// Feeds the period's intervals to `builder`, which was made with `selection`.
    pub fn report(
        &mut self,
        period: &Period,
        selection: &Selection,
        mut builder: ReportBuilder,
    ) -> Result<(Report, InputStats)> {
        let stats = match self {
            Self::Dumps(archive) => read_dumps(archive, period, selection, &mut builder)?,
            Self::Perf(files) => {
                period.refuse_for_perf()?;
                recording::refuse_cgroups(selection)?;
                for file in &mut *files {
                    builder.add(import(file, selection)?);
                }
                InputStats {
                    intervals: files.len() as u64,
                    ..InputStats::default()
                }
            }
        };
        let report = builder.finish();
        if !report.total.has_rows() {
            crate::text::say("tracer: warning: no process in it is selected");
        } else if selection.wants_threads() && report.total.threads.is_empty() {
            crate::text::say("tracer: warning: the dumps have no threads: record with -L");
        }
        Ok((report, stats))
    }
}

pub fn open_perf(file: &mut Stored) -> Result<Reader> {
    let path: &Path = &file.path;
    match file.stream.take() {
        Some(input) => {
            Reader::of(input, path).with_context(|| format!("cannot read {}", path.display()))
        }
        None => recording::open(path, false),
    }
}

fn import(file: &mut Stored, selection: &Selection) -> Result<Interval> {
    let mut reader = open_perf(file)?;
    let interval = crate::source::recorded::ledger::import(&mut reader, selection);
    recording::close(reader, &file.path);
    interval.with_context(|| file.path.display().to_string())
}

fn window(archive: &mut Archive, period: &Period) -> Result<TimeFilter> {
    let mut ends = period.since.iter().chain(&period.until);
    let span = match ends.any(|when| matches!(when, When::Clock(..))) {
        true => archive.span()?.context("the input has no whole dump")?,
        false => Default::default(),
    };
    let until = period.until.as_ref().map(|when| when.within(span));
    // In `--since 23:00 --until 01:00`, the first is on the day before the second.
    let before_until = (span.0, until.unwrap_or(span.1).clamp(span.0, span.1));
    let since = period.since.as_ref().map(|when| when.within(before_until));
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since >= until) {
        bail!(Usage(format!(
            "the window ends before it starts: {}",
            between(since, until)
        )));
    }
    Ok(TimeFilter { since, until })
}

fn read_dumps(
    archive: &mut Archive,
    period: &Period,
    selection: &Selection,
    builder: &mut ReportBuilder,
) -> Result<InputStats> {
    let window = window(archive, period)?;
    let stats = archive.read(window, |interval| {
        if let Some(by) = interval.grouped {
            let narrows_by_other = if by == By::Comm {
                selection.narrows_by_cgroup()
            } else {
                selection.comm.is_some()
            };
            let fits = builder.by().is_none_or(|wanted| wanted == by)
                && !selection.has_ids()
                && !narrows_by_other;
            ensure!(
                fits,
                "it was written with --by {0}, so its rows can be chosen and grouped only by {0}",
                by.word()
            );
        }
        let rows = builder.row_count(&interval.origin.host);
        ensure!(rows <= MAX_ROWS, "one host has over the limit of {MAX_ROWS} processes and threads: narrow the report with --since and --until");
        builder.add(interval);
        Ok(())
    })?;
    if stats.intervals > 0 {
        return Ok(stats);
    }
    // A pipe has been used up by now.
    match archive.span().ok().flatten() {
        _ if window.is_whole() => bail!("the input has no whole dump"),
        Some((first, last)) => bail!(
            "no interval ends in that window: the recording's intervals end from {}",
            between(first, last)
        ),
        None => bail!("no interval ends in that window"),
    }
}
