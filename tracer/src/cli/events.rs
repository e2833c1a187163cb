//! `tracer events`: tracepoints one by one, live or from a file.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ValueEnum, value_parser};

use super::child::Child;
use super::flags::{self, Launch, Out, Watch};
use super::run::PATIENCE;
use super::signals::Stop;
use super::{duration, recording, targets};
use crate::events::{Feed, Filter, bystanders, running};
use crate::model::Selection;
use crate::output::destination::Destination;
use crate::output::events::{Encoder, Json, Perfetto, Text};
use crate::output::text::inert;
use crate::output::units::counted;
use crate::source::perf::attr::Catalog;
use crate::source::perf::sched;
use crate::source::perf::tasks::Tasks;
use crate::tracepoint::{Live, Options, Patterns, Tracefs};

/// A process's last switch comes a moment after its parent can reap it.
const LAST_SWITCH_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Format {
    #[value(aliases = ["txt", "text"])]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    #[value(aliases = ["pftrace", "perfetto-trace"])]
    Perfetto,
}

impl flags::Format for Format {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;
}

#[derive(clap::Args)]
pub struct Args {
    /// Tracepoints, as SYSTEM:NAME or globs [default: sched:sched_switch, with wakeups for Perfetto;
    /// from a file, all that it has]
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
        (None, None) => return trace(&args).await,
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
        let format = self.out.format(self.launch.check()?)?;
        let is_on_screen = match self.out.output {
            None if self.launch.is_given() => true,
            _ => {
                (self.out.output.is_none() || self.out.claims_stdout())
                    && io::IsTerminal::is_terminal(&io::stdout())
            }
        };
        if format == Format::Perfetto && is_on_screen {
            bail!(super::Usage(
                "a Perfetto trace is binary: write it with -o trace.perfetto".into()
            ));
        }
        Ok(format)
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
        None => Tracefs::open()?.names()?,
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
        crate::say(format_args!(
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

async fn trace(args: &Args) -> Result<ExitCode> {
    let format = args.format()?;
    let selection = Selection {
        command: args.launch.is_given(),
        ..args.watch.selection()
    };
    let mut stop = Stop::listen()?;
    // A command keeps the limit that it would have had.
    if !selection.command {
        super::stat::allow_many_descriptors();
    }
    let live = Live::open(&options(args, format))?;
    let tasks = running::tasks(&selection);
    targets::check_ids(&selection, &tasks.living().collect())?;
    targets::check_cgroups(&selection, &[])?;

    // A timeline with a thread left out would be wrong, and what is asked for by name is wanted.
    let left_out = match format {
        Format::Perfetto => bystanders::Bystanders::default(),
        _ => bystanders::find(
            args.out.output.is_none() && !selection.has_ids() && args.filter.is_none(),
        ),
    };
    let banner = banner(live.catalog(), &left_out.readers);
    let mut filter = Filter::new(live.catalog(), selection);
    filter.leave_out(left_out.pids);
    let feed = args.feed(live.catalog(), filter, tasks)?;
    live.warnings()
        .iter()
        .for_each(|warning| crate::say(format_args!("tracer: warning: {warning}")));
    crate::say(banner);

    // On a thread of its own, so that a stuck reader can't keep signals from being heard.
    let is_over = Arc::new(AtomicBool::new(false));
    let (report, mut outcome) = tokio::sync::oneshot::channel();
    let flag = Arc::clone(&is_over);
    let pump = move || report.send(pump(live, feed, &flag));
    std::thread::Builder::new()
        .name("tracer-events".into())
        .spawn(pump)
        .context("can't start a thread")?;
    let mut child = Child::start(&args.launch, args.out.claims_stdout())?;

    let status = tokio::select! {
        biased;
        () = stop.requested() => ExitCode::SUCCESS,
        exit = child.exit() => {
            tokio::time::sleep(LAST_SWITCH_DELAY).await;
            exit?.1
        }
        outcome = &mut outcome => return outcome?.map(|()| ExitCode::SUCCESS),
    };
    is_over.store(true, Ordering::Relaxed);
    tokio::select! {
        outcome = outcome => outcome?.map(|()| status),
        () = stop.patience(PATIENCE) => bail!("the output is not being read, so the last events were not written"),
    }
}

fn options(args: &Args, format: Format) -> Options {
    let default = match format {
        Format::Perfetto => [sched::SWITCH, sched::WAKING, sched::WAKEUP_NEW].join(","),
        _ => sched::SWITCH.into(),
    };
    let mut options = Options::new(&args.events().unwrap_or(default));
    if let Some(filter) = &args.filter {
        options = options.filter(filter);
    }
    if let Some(duration) = args.duration {
        options = options.duration(duration);
    }
    if let Some(pages) = args.mmap_pages {
        options = options.buffer_bytes(pages as usize * rustix::param::page_size());
    }
    options
}

fn banner(catalog: &Catalog, readers: &[String]) -> String {
    let events = match catalog.types() {
        few @ ([_] | [_, _] | [_, _, _]) => few
            .iter()
            .map(|event| event.name.as_str())
            .collect::<Vec<_>>()
            .join(", "),
        many => counted(many.len() as u64, "tracepoint"),
    };
    match readers {
        [] => format!("Tracing {events}. Ctrl-C ends."),
        _ => format!(
            "Tracing {events}, but not what reads this output: {}. Ctrl-C ends.",
            readers.join(", ")
        ),
    }
}

fn pump(mut live: Live, mut feed: Feed, is_over: &AtomicBool) -> Result<()> {
    while !feed.is_full() && live.advance()? {
        while let Some(record) = live.pop() {
            feed.add(&record)?;
        }
        feed.flush()?;
        if is_over.load(Ordering::Relaxed) || feed.all_have_exited() {
            live.stop()?;
        }
    }
    if feed.lost() > 0 {
        let lost = counted(feed.lost(), "event");
        crate::say(format_args!(
            "tracer: warning: lost {lost}: narrow them with --filter, write to a file, or raise -m"
        ));
    }
    Ok(())
}
