//! `tracer diff`: what changed between two recordings, or two windows of one.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::Usage;
use super::flags::{Shape, Watch};
use super::inputs::{Inputs, Period};
use super::out::{Format, Out};
use super::when::When;
use crate::analysis::{Diff, ReportBuilder};
use crate::model::{By, Interval, Selection, SortKey};
use crate::render::findings::caveats;
use crate::render::profile::flame_graph;
use crate::render::{DEFAULT_TOP, diff, services};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Form {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Csv,
    Svg,
}

impl Format for Form {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

#[derive(clap::Args)]
pub struct Args {
    /// The recording before: a file, a directory, or `-` for standard input
    a: PathBuf,
    /// The recording after [default: A again]
    #[arg(required_unless_present_any = ["at", "before", "after"])]
    b: Option<PathBuf>,
    /// Compare what came before this time with what came after
    #[arg(long, value_name = "TIME", conflicts_with_all = ["before", "after"], allow_hyphen_values = true)]
    at: Option<When>,
    /// The window of A, such as 14:00..14:05. Either end may be left out [default with one
    /// recording: all that precedes --after]
    #[arg(long, value_name = "FROM..TO", value_parser = range, allow_hyphen_values = true)]
    before: Option<Period>,
    /// The window of B [default with one recording: all that follows --before]
    #[arg(long, value_name = "FROM..TO", value_parser = range, allow_hyphen_values = true)]
    after: Option<Period>,
    /// In CSV, add a line for each service. The other formats always have them
    #[arg(long)]
    requests: bool,
    #[command(flatten)]
    period: Period,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    out: Out<Form>,
}

fn range(text: &str) -> Result<Period, String> {
    let (from, to) = text
        .split_once("..")
        .ok_or("give two times, as in 14:00..14:05")?;
    let end = |text: &str| (!text.trim().is_empty()).then(|| text.parse()).transpose();
    Ok(Period {
        since: end(from)?,
        until: end(to)?,
    })
}

impl Args {
    fn periods(&self) -> [Period; 2] {
        // Of one recording, a side that has no window is the rest.
        let cut = |given: Option<When>| self.at.clone().or(given.filter(|_| self.b.is_none()));
        let before = Period {
            since: None,
            until: cut(self.after.clone().and_then(|after| after.since)),
        };
        let after = Period {
            since: cut(self.before.clone().and_then(|before| before.until)),
            until: None,
        };
        [(&self.before, before), (&self.after, after)].map(|(given, cut)| {
            let own = given.clone().unwrap_or(cut);
            Period {
                since: own.since.or(self.period.since.clone()),
                until: own.until.or(self.period.until.clone()),
            }
        })
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = args.out.format(false)?;
    args.out.spare([&args.a].into_iter().chain(&args.b))?;
    let (by, sort) = (
        args.shape.by.unwrap_or(By::Comm),
        args.shape.sort.unwrap_or_default(),
    );
    if matches!(by, By::Process | By::Thread)
        || args.shape.threads
        || matches!(sort, SortKey::Pid | SortKey::Comm)
    {
        bail!(Usage("ids differ between recordings: diff goes --by comm or --by cgroup, and sorts by a figure".into()));
    }
    let selection = Selection {
        by: Some(by),
        ..args.watch.selection()
    };
    let mut notes = Vec::new();
    let mut side = |inputs: &mut Inputs, path: &Path, period, name| -> Result<_> {
        let mut builder = ReportBuilder::new(&selection);
        builder.keep_profile();
        let (report, mut stats) = inputs.report(period, &selection, builder).context(name)?;
        // A side that is "the rest" of a file ends with it. A directory should be growing.
        if args.period.since.is_none() && !path.is_dir() {
            stats.ended.clear();
        }
        let caveats = caveats(&report, &stats).into_iter();
        notes.extend(caveats.map(|caveat| format!("{name}: {caveat}")));
        Ok((report.total, stats))
    };
    let periods = args.periods();
    let mut inputs = Inputs::open(std::slice::from_ref(&args.a))?;
    let other = args
        .b
        .clone()
        .filter(|b| *b != args.a || matches!(inputs, Inputs::Perf(_)));
    if let (Inputs::Dumps(archive), None) = (&mut inputs, &other) {
        archive.keep()?;
    }
    let before = side(&mut inputs, &args.a, &periods[0], "before")?;
    if let Some(b) = other {
        inputs = Inputs::open(&[b])?;
    }
    let last = args.b.as_ref().unwrap_or(&args.a);
    let after = side(&mut inputs, last, &periods[1], "after")?;

    let mut diff = Diff::new([&before.0, &after.0], by, sort);
    diff.lacks_idle = before.1.lacks_idle || after.1.lacks_idle;
    if args.requests && diff.services.is_none() {
        notes.push("the input has no services: record with --requests".into());
    }
    let default_top = if format == Form::Table {
        DEFAULT_TOP
    } else {
        usize::MAX
    };
    diff.changes.truncate(args.shape.top.unwrap_or(default_top));
    if format != Form::Table {
        (notes.iter()).for_each(|note| crate::text::say(format_args!("tracer: {note}")));
    }
    let profile = |side: &Interval| {
        side.sampled_profile(true, true)
            .context("a flame graph needs stacks on both sides: record with `tracer run --profile`")
    };
    let graph = match format {
        Form::Svg => flame_graph::render_change(&profile(&before.0)?, &profile(&after.0)?),
        _ => String::new(),
    };
    let mut to = args.out.open(false)?;
    match format {
        Form::Svg => to.write_all(graph.as_bytes())?,
        Form::Table => {
            let top = args.shape.top.unwrap_or(services::DEFAULT_TOP);
            to.write_all(diff::render(&diff, sort, top, &notes, to.screen()).as_bytes())?
        }
        Form::Json => diff::write_json(to, &diff, [&before.1, &after.1])?,
        Form::Csv => diff::write_csv(to, &diff, args.requests)?,
    }
    Ok(ExitCode::SUCCESS)
}
