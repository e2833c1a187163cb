//! `tracer report`: the totals of recordings.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::flags::{Out, Shape, TableOrJson, Watch};
use super::recording;
use crate::analysis::{self, Summary};
use crate::model::{Interval, Selection};
use crate::output::Output;
use crate::output::dump::Dumps;
use crate::output::table::{self, Span};
use crate::source::perf;

#[derive(clap::Args)]
pub struct Args {
    /// Recordings of one host, oldest first, or `-` for standard input
    #[arg(value_name = "FILE", required_unless_present = "input")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    input: Vec<PathBuf>,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    out: Out<TableOrJson>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = args.out.format(false)?;
    let selection = args.shape.apply(args.watch.selection());
    let mut total: Option<Interval> = None;
    for path in args.input.iter().chain(&args.files) {
        let interval = import(path, &selection)?;
        match &mut total {
            None => total = Some(interval),
            Some(total) => {
                ensure!(
                    total.origin.host == interval.origin.host,
                    "{} is from another host: report it alone",
                    path.display()
                );
                total.extend(interval);
            }
        }
    }
    let total = total.context("no recording was named")?;

    let mut to = args.out.open(false)?;
    match format {
        TableOrJson::Json => Dumps::new(to, selection).write(total)?,
        TableOrJson::Table => {
            let table = table::render(
                &Summary::new(total, &selection),
                &selection,
                Span::Whole,
                to.screen(),
            );
            to.write_all(table.as_bytes())?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn import(path: &Path, selection: &Selection) -> Result<Interval> {
    recording::refuse_cgroups(selection)?;
    let mut reader = recording::open(path, false)?;
    let interval = perf::ledger::import(&mut reader, selection);
    recording::close(reader, path);
    let mut interval = interval.with_context(|| path.display().to_string())?;
    analysis::select_ids(&mut interval, selection);
    analysis::narrow(&mut interval, selection);
    if interval.processes.is_empty() {
        crate::say(format_args!(
            "tracer: warning: {}: no process in it is selected",
            path.display()
        ));
    }
    Ok(interval)
}
