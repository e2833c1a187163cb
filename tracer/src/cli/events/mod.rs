//! `tracer events`: tracepoints one by one, live or from a file.

mod bystanders;
mod feed;
mod filter;
mod live;
mod running;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::{ValueEnum, value_parser};

use self::feed::Feed;
use self::filter::Filter;
use super::child::Launch;
use super::flags::Watch;
use super::out::{self, Out};
use super::{duration, recording};
use crate::host::tracefs::Tracefs;
use crate::perf::catalog::Catalog;
use crate::perf::sched;
use crate::perf::tasks::Tasks;
use crate::render::events::{Encoder, Json, Perfetto, Text};
use crate::sink::destination::Destination;
use crate::text::inert;
use crate::tracepoint::Patterns;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(aliases = ["txt", "text"])]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    #[value(aliases = ["pftrace", "perfetto-trace"])]
    Perfetto,
}

impl out::Format for Format {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;

    fn is_binary(self) -> bool {
        self == Self::Perfetto
    }
}

#[derive(clap::Args)]
pub struct Args {
    /// Tracepoints, as SYSTEM:NAME or globs; may be repeated
    /// [default: sched:sched_switch, with wakeups for Perfetto; from a file, all that it has]
    #[arg(short, long = "event", value_name = "EVENT,…")]
    events: Vec<String>,
    /// Read a perf.data file, or standard input for `-`
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["filter", "duration", "mmap_pages", "command"])]
    input: Option<PathBuf>,
    /// List the events that there are, or those that match
    #[arg(long, value_name = "GLOB", num_args = 0..=1, default_missing_value = "")]
    list: Option<String>,
    /// Have the kernel drop the events that don't match, such as 'prev_pid == 812 && prev_state != 0'
    #[arg(long, value_name = "EXPRESSION")]
    filter: Option<String>,
    /// Stop after N events
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Pages in each CPU's buffer [default: 4 MiB]
    #[arg(short, long, value_name = "PAGES", value_parser = value_parser!(u32).range(1..=1 << 18))]
    mmap_pages: Option<u32>,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    out: Out<Format>,
    #[command(flatten)]
    launch: Launch,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match (&args.list, &args.input) {
        (Some(glob), _) => list(&args, glob)?,
        (None, Some(path)) => replay(&args, path)?,
        (None, None) => return live::trace(&args).await,
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn events(&self) -> Option<String> {
        (!self.events.is_empty()).then(|| self.events.join(","))
    }

    fn feed(&self, catalog: &Catalog, filter: Filter, tasks: Tasks) -> Result<Feed> {
        let has_command = self.launch.is_given();
        let encoder: Box<dyn Encoder> = match self.out.format(has_command)? {
            Format::Table => Box::new(Text),
            Format::Json => Box::new(Json::default()),
            Format::Perfetto => Box::new(Perfetto::new(catalog)),
        };
        Ok(Feed::new(
            filter,
            tasks,
            encoder,
            self.out.open(has_command)?,
            self.count,
        ))
    }

    fn format(&self) -> Result<Format> {
        self.out.spare(&self.input)?;
        self.out.format(self.launch.check()?)
    }
}

fn list(args: &Args, glob: &str) -> Result<()> {
    let names = match &args.input {
        Some(path) => recording::open(path, true)?
            .metadata()
            .catalog
            .types()
            .iter()
            .map(|event| event.name.clone())
            .collect(),
        None => (Tracefs::open().and_then(|tracefs| tracefs.names()))
            .map_err(crate::tracepoint::Error::Tracefs)?,
    };
    let wanted = if glob.is_empty() {
        args.events().unwrap_or("*".into())
    } else {
        glob.into()
    };
    let names =
        Patterns::new(&wanted).select(&names.iter().map(String::as_str).collect::<Vec<_>>())?;
    let lines: String = names
        .iter()
        .map(|name| format!("{}\n", inert(name)))
        .collect();
    let mut to = if args.out.output.is_some() {
        args.out.open(false)
    } else {
        Destination::stdout()
    }?;
    Ok(to.write_all(lines.as_bytes())?)
}

fn replay(args: &Args, path: &Path) -> Result<()> {
    let (format, selection) = (args.format()?, args.watch.selection());
    recording::refuse_cgroups(&selection)?;
    let mut reader = recording::open(path, args.out.output.is_none())?;
    let catalog = &reader.metadata().catalog;
    if format == Format::Perfetto && !catalog.has(sched::SWITCH) {
        crate::text::say(format_args!(
            "tracer: warning: {}",
            catalog.lack("no sched_switch to draw", "perf sched record -- sleep 10")
        ));
    }
    let tasks = Tasks::new(selection.tree.iter().map(|root| root.0).collect());
    let mut filter = Filter::new(catalog, selection);
    if let Some(events) = args.events() {
        filter.keep_only(catalog, &events)?;
    }
    let mut feed = args.feed(catalog, filter, tasks)?;
    while !feed.is_full() && reader.advance() {
        while let Some(record) = reader.pop() {
            feed.add(&record)?;
        }
        feed.flush()?;
    }
    recording::close(reader, path);
    Ok(())
}
