//! `tracer report`: the totals of recordings, and what went wrong in them.

use std::io::Write;
use std::mem;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};

use super::Usage;

use super::flags::{Shape, Watch};
use super::inputs::{Inputs, Period};
use super::out::{Format, Out};
use crate::analysis::{ReportBuilder, Summary};
use crate::render::csv::Csv;
use crate::render::findings::{Invocation, Verdict};
use crate::render::table::{self, Span};
use crate::render::{episodes, html, losses, timeline};
use crate::sink::Output;
use crate::text::quoted;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Form {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Csv,
    #[value(alias = "htm")]
    Html,
}

impl Format for Form {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

#[derive(clap::Args)]
pub struct Args {
    /// Dumps or perf.data, plain or compressed: files, directories, or `-` for standard input
    #[arg(value_name = "FILE", required_unless_present = "input")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    /// A line for each interval, with its worst victim and the culprit, in place of the totals
    #[arg(long)]
    timeline: bool,
    /// The slowest episodes that --slow stored, each with its chain of waits, in place of the findings and the totals
    #[arg(long, conflicts_with = "timeline")]
    episodes: bool,
    /// In CSV, add a line for each service. The other formats always have them
    #[arg(long, conflicts_with = "timeline")]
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

pub fn run(args: Args) -> Result<ExitCode> {
    let format = match (args.episodes, args.out.format) {
        (false, _) => args.out.format(false)?,
        (true, None | Some(Form::Table)) => Form::Table,
        (true, Some(_)) => bail!(Usage(
            "--episodes is text: `--format json` has them as `slow`".into()
        )),
    };
    let selection = args.shape.apply(args.watch.selection());
    let mut builder = ReportBuilder::new(&selection);
    if format == Form::Html {
        builder.keep_history();
    } else if args.timeline {
        builder.keep_timeline();
    }
    let paths = [args.input, args.files].concat();
    args.out.spare(&paths)?;
    let mut inputs = Inputs::open(&paths)?;
    let (mut report, stats) = inputs.report(&args.period, &selection, builder)?;

    // Standard input, or a pipe's name, can't be read again: the same must be piped in.
    let files = paths
        .iter()
        .map(|path| match path.is_file() || path.is_dir() {
            true => quoted(&path.to_string_lossy()),
            false => "-".into(),
        });
    let invocation = Invocation {
        files: files.collect::<Vec<_>>().join(" "),
        is_perf: matches!(inputs, Inputs::Perf(_)),
        is_timeline: args.timeline,
        has_one_input: paths.len() == 1,
    };
    let verdict = Verdict::new(&report, &stats, &invocation);
    let total = mem::take(&mut report.total);
    let selection = &report.selection;
    if args.requests && total.services.is_none() {
        crate::text::say("tracer: warning: the input has no services: record with --requests");
    }
    if matches!(format, Form::Json | Form::Csv) {
        (verdict.caveats.iter())
            .for_each(|caveat| crate::text::say(format_args!("tracer: {caveat}")));
    }
    // A table of totals says this in its header.
    if matches!(format, Form::Json | Form::Csv) || (args.timeline && format == Form::Table) {
        for loss in losses::phrases(&total, total.figures()) {
            crate::text::say(format_args!("tracer: warning: {loss}"));
        }
    }

    let mut to = args.out.open(false)?;
    match (format, args.timeline) {
        (Form::Json, true) => timeline::write_json(to, &report.timeline)?,
        (Form::Csv, true) => timeline::write_csv(to, &report.timeline)?,
        (Form::Json, false) => crate::render::report::write_report(to, total, selection, &verdict)?,
        (Form::Csv, false) => {
            let mut csv = Csv::new(to, selection.clone(), args.requests);
            csv.write(total)?;
            csv.finish()?;
        }
        (Form::Html, _) => {
            let sources = html::report::Sources {
                summary: &Summary::new(total, selection),
                selection,
                verdict: &verdict,
                invocation: &invocation,
            };
            let page = html::report::render(&sources, report.history)?;
            to.write_all(page.as_bytes())?;
        }
        (Form::Table, _) if args.episodes => {
            let top = selection.top.unwrap_or(episodes::DEFAULT_TOP);
            to.write_all(episodes::render(total.slow.as_deref(), top, to.screen()).as_bytes())?;
        }
        (Form::Table, _) => {
            let screen = to.screen();
            let blind_spot =
                (!args.timeline && total.has_rows()).then(|| verdict.blind_spot(screen));
            let rows = match args.timeline {
                true => timeline::render(&report.timeline, screen),
                false => table::render(
                    &Summary::new(total, selection),
                    selection,
                    Span::Whole,
                    screen,
                ),
            };
            to.write_all(
                (verdict.render(screen) + &rows + &blind_spot.unwrap_or_default()).as_bytes(),
            )?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
