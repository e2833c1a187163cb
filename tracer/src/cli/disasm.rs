//! `tracer disasm`: the instructions that a branch trace ran.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::RangedU64ValueParser;
use glob::Pattern;

use super::flags::{self};
use super::out::{Out, TableOrJson};
use super::recording;
use crate::disasm::{Filter, Options, SearchPaths, Walk};
use crate::host::cpus::CpuList;
use crate::render::{DEFAULT_TOP, disasm};

const CHUNK_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// The recording, or `-` for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
    /// Merge equal ranges, and rank them by how often they ran
    #[arg(long)]
    summary: bool,
    /// Only the first N ranges of the summary [default: 20 in a table, and all otherwise]
    #[arg(long, value_name = "N", requires = "summary", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    top: Option<usize>,
    /// Add source lines, from debug information
    #[arg(long)]
    source: bool,
    /// Disassemble with this program
    #[arg(short = 'd', long, value_name = "PROGRAM")]
    objdump: Option<PathBuf>,

    /// A traced program or library; may be repeated
    #[arg(long, value_name = "FILE", help_heading = "Finding the code")]
    binary: Vec<PathBuf>,
    /// A copy of the traced machine's files
    #[arg(long, value_name = "DIR", help_heading = "Finding the code")]
    symfs: Option<PathBuf>,
    /// The traced kernel
    #[arg(
        short = 'k',
        long,
        value_name = "VMLINUX",
        help_heading = "Finding the code"
    )]
    vmlinux: Option<PathBuf>,

    /// These processes
    #[arg(short, long = "pid", value_name = "PID,…", value_delimiter = ',', value_parser = flags::id, help_heading = "What to show")]
    pids: Vec<u32>,
    /// These threads
    #[arg(short, long = "tid", value_name = "TID,…", value_delimiter = ',', value_parser = flags::id, help_heading = "What to show")]
    tids: Vec<u32>,
    /// These CPUs, such as 0-3,8
    #[arg(
        short = 'C',
        long = "cpu",
        value_name = "LIST",
        help_heading = "What to show"
    )]
    cpus: Option<CpuList>,
    /// Code in the file with this name or path; may be a glob, and may be repeated
    #[arg(long = "file", value_name = "NAME", value_parser = pattern, help_heading = "What to show")]
    files: Vec<Pattern>,
    /// Ranges that start in this function; may be a glob, and may be repeated
    #[arg(long = "symbol", value_name = "NAME", value_parser = pattern, help_heading = "What to show")]
    symbols: Vec<Pattern>,
    /// Between these seconds on the recording's clock; either may be left out
    #[arg(long, value_name = "START,STOP", value_parser = time_range, help_heading = "What to show")]
    time: Option<RangeInclusive<u64>>,

    #[command(flatten)]
    out: Out<TableOrJson>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let format = args.out.format(false)?;
    args.out.spare([&args.input])?;
    let top = args.top.unwrap_or(if format == TableOrJson::Table {
        DEFAULT_TOP
    } else {
        usize::MAX
    });
    let options = Options {
        paths: SearchPaths {
            binaries: args.binary,
            symfs: args.symfs,
            vmlinux: args.vmlinux,
            cache: super::recording::build_id_cache(),
        },
        objdump: args.objdump,
        with_source: args.source,
        filter: Filter {
            pids: args.pids.into_iter().collect(),
            tids: args.tids.into_iter().collect(),
            cpus: args.cpus.unwrap_or_default().0,
            time_ns: args.time,
            files: args.files,
            symbols: args.symbols,
        },
        summary: args.summary.then_some(top),
    };
    let mut reader = recording::open(&args.input, !args.summary && args.out.output.is_none())?;
    let walk = Walk::new(&reader, options)?;

    let (mut to, mut chunk) = (args.out.open(false)?, Vec::new());
    let notes = walk.run(&mut reader, &args.input, &mut |range| {
        match format {
            TableOrJson::Table => disasm::push_text(&mut chunk, range, args.summary)?,
            TableOrJson::Json => disasm::push_json(&mut chunk, range)?,
        }
        if chunk.len() >= CHUNK_BYTES {
            to.write_all(chunk.drain(..).as_slice())?;
        }
        Ok(())
    });
    to.write_all(&chunk)?;
    recording::close(reader, &args.input);
    notes?
        .iter()
        .for_each(|note| crate::text::say(format_args!("tracer: {note}")));
    Ok(ExitCode::SUCCESS)
}

/// What isn't a glob, such as `operator[]`, stands for itself.
fn pattern(text: &str) -> Result<Pattern, glob::PatternError> {
    Pattern::new(text).or_else(|_| Pattern::new(&Pattern::escape(text)))
}

fn time_range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    const FORM: &str = "give START,STOP in seconds, such as 641.25,641.5";
    let (start, stop) = text.split_once(',').ok_or(FORM)?;
    let ns = |seconds: &str, default| match seconds.trim() {
        "" => Some(default),
        seconds => format!("{seconds}s")
            .parse::<jiff::SignedDuration>()
            .ok()?
            .as_nanos()
            .try_into()
            .ok(),
    };
    let range = ns(start, 0).ok_or(FORM)?..=ns(stop, u64::MAX).ok_or(FORM)?;
    if range.is_empty() {
        Err("STOP is before START")
    } else {
        Ok(range)
    }
}
