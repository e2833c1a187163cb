//! `tracer run`: the ledger, dumped at each interval.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use clap::builder::NonEmptyStringValueParser;

use super::Usage;
use super::child::{Child, Launch};
use super::flags::{Shape, Timing, Watch};
use super::metrics::Metrics;
use super::out::{Out, Tabular};
use super::sampler::Sampler;
use super::signals::PATIENCE;
use super::slow::Threshold;
use super::storage::Storage;
use super::tuning::Tuning;
use crate::analysis;
use crate::counter::EventList;
use crate::model::Selection;
use crate::render::csv::Csv;
use crate::render::dumps::Dumps;
use crate::render::findings;
use crate::render::table::Tables;
use crate::sink::Output;
use crate::sink::queue::Queue;
use crate::source::live::Options;
use crate::sys::descriptors;
use crate::text::units;
use tracer_common::abi::MAX_COUNTERS;

#[derive(clap::Args)]
pub struct Args {
    /// Say who held the CPU during each wait, who ended each sleep, and what kind of sleep it was
    #[arg(long, overrides_with_all = ["blame", "no_blame"])]
    blame: bool,
    /// Undo an earlier --blame, such as the service's
    #[arg(long, overrides_with_all = ["blame", "no_blame"])]
    no_blame: bool,
    /// Time the requests that come to each listening address. That stores the addresses. --slow implies it
    #[arg(long, overrides_with_all = ["requests", "no_requests"])]
    requests: bool,
    /// Undo an earlier --requests, such as the service's
    #[arg(long, overrides_with_all = ["requests", "no_requests"], conflicts_with = "slow")]
    no_requests: bool,
    #[command(flatten)]
    slow: Threshold,
    /// Sample the code that runs, 19 times a second on each CPU. That stores names of functions. `tracer profile -i` reads them
    #[arg(long)]
    profile: bool,
    /// Add these counters to each row, such as cycles,instructions. `tracer stat --list` has the names
    #[arg(short, long = "event", value_name = "EVENT,…")]
    events: Vec<String>,
    /// Leave out the processes and threads that only slept in an interval
    #[arg(long)]
    skip_idle: bool,
    /// The host's name in the dumps, such as the node's when tracer runs in a pod [default: the kernel's]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    host: Option<String>,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    out: Out<Tabular>,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    metrics: Metrics,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    launch: Launch,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let has_command = args.launch.check()?;
    let format = args.out.format(has_command)?;
    let selection = Selection {
        command: has_command,
        skip_idle: args.skip_idle,
        ..args.shape.apply(args.watch.selection())
    };
    let schedule = args.timing.schedule();
    let options = Options {
        counters: counters(&args.events)?,
        blame: args.blame,
        host: args.host.clone(),
        requests: args.requests,
        ..args.tuning.options()
    };
    let mut options = args.slow.apply(options, &selection);
    if args.profile {
        options = options.with_profile(!selection.has_ids());
    }
    let mut sampler = Sampler::start(&options, &selection, schedule, args.slow.waits.rules())?;

    let store = args.storage.open(&selection, args.tuning.verbose)?;
    let metrics = args
        .metrics
        .serve(&selection, schedule.interval, store.as_ref())?;
    let mut queue = Queue::start(match store {
        Some(store) => Box::new(store),
        None => stream(&args, format, selection.clone())?,
    })?;
    crate::text::say(banner(&selection, schedule.interval));
    let mut child = Child::start(&args.launch, args.out.claims_stdout())?;

    if options.stacks != 0 {
        descriptors::allow_many();
    }

    let mut has_hinted = false;
    loop {
        tokio::select! {
            interval = sampler.next(&mut child) => match interval? {
                Some(mut interval) => {
                    if let Some(metrics) = &metrics {
                        metrics.send(interval.clone());
                    }
                    if args.skip_idle {
                        analysis::drop_idle(&mut interval);
                    }
                    queue.send(interval);
                    if !has_hinted && let Some(parent) = sampler.source.idle_parents.worst() {
                        crate::text::say(format_args!("tracer: {}", findings::idle_parent(&parent)));
                        has_hinted = true;
                    }
                }
                None => break,
            },
            outcome = queue.outcome() => return outcome.map(|()| sampler.status()),
        }
    }
    queue.close();
    tokio::select! {
        outcome = queue.outcome() => outcome.map(|()| sampler.status()),
        () = sampler.stop.patience(PATIENCE) => {
            bail!("the output is not being read, so the last intervals were not written")
        }
    }
}

fn stream(args: &Args, format: Tabular, selection: Selection) -> Result<Box<dyn Output>> {
    let to = args.out.open(selection.command)?;
    Ok(match format {
        Tabular::Json => Box::new(Dumps::new(to, selection)),
        Tabular::Csv => Box::new(Csv::new(to, selection, args.requests)),
        Tabular::Table => {
            let shows_intervals = args.timing.count != Some(1)
                && (!selection.command || args.timing.interval.is_some());
            Box::new(Tables::new(to, selection, shows_intervals))
        }
    })
}

fn counters(lists: &[String]) -> Result<Option<EventList>, Usage> {
    if lists.is_empty() {
        return Ok(None);
    }
    match EventList::parse(&lists.join(",")) {
        Ok(list) if list.events.len() <= MAX_COUNTERS => Ok(Some(list)),
        Ok(_) => Err(Usage(format!(
            "each event is read at every switch, so -e takes at most {MAX_COUNTERS}"
        ))),
        Err(error) => Err(Usage(error.to_string())),
    }
}

fn banner(selection: &Selection, interval: Duration) -> String {
    let interval = units::duration(interval.as_nanos() as u64);
    match (selection.command, selection.is_everything()) {
        (true, _) => "Tracing the command and its descendants until it exits.".into(),
        (_, true) => format!("Tracing every process, every {interval}. Ctrl-C ends."),
        _ => format!("Tracing the selected processes, every {interval}. Ctrl-C ends."),
    }
}
