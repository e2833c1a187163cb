//! `tracer top`: the ledger on a live screen, or a replay.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::Usage;
use super::child::Child;
use super::flags::{Shape, Timing, Watch};
use super::inputs::Inputs;
use super::sampler::Sampler;
use super::signals::Stop;
use super::slow::Threshold;
use super::tuning::Tuning;
use super::when::When;
use crate::model::Selection;
use crate::source::live::Options;
use crate::source::stored::Replay;
use crate::tui::{App, Console, IntervalHistory};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("replay").multiple(true))]
pub struct Args {
    /// Replay dumps: files, directories, or `-` for standard input
    #[arg(value_name = "FILE", group = "replay")]
    files: Vec<PathBuf>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", group = "replay")]
    input: Vec<PathBuf>,
    /// Start the replay at this time
    #[arg(
        long,
        value_name = "TIME",
        requires = "replay",
        allow_hyphen_values = true
    )]
    since: Option<When>,
    /// Leave out who held the CPU and who woke whom, which makes each switch cheaper
    #[arg(long, conflicts_with = "replay")]
    no_blame: bool,
    /// Time the requests that come to each listening address. --slow implies it
    #[arg(long, conflicts_with = "replay")]
    requests: bool,
    #[command(flatten)]
    slow: Threshold,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    tuning: Tuning,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if !io::stdout().is_terminal() {
        bail!(Usage(
            "top needs a terminal: for a pipe or a file, use `tracer run` or `tracer report`"
                .into()
        ));
    }
    let selection = args.shape.apply(args.watch.selection());
    let paths = [&args.input[..], &args.files].concat();
    if args.slow.slow.is_some() && !paths.is_empty() {
        bail!(Usage(
            "a replay shows the episodes that `run --slow` stored, so it takes no --slow".into()
        ));
    }
    match paths.is_empty() {
        true => watch(&args, selection).await,
        false => replay(&args, &paths, selection).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

async fn watch(args: &Args, selection: Selection) -> Result<()> {
    let options = Options {
        blame: !args.no_blame,
        requests: args.requests,
        ..args.tuning.options()
    };
    let options = args.slow.apply(options, &selection);
    let with_threads = Selection {
        threads: true,
        ..selection.clone()
    };
    let mut sampler = Sampler::start(
        &options,
        &with_threads,
        args.timing.schedule(),
        args.slow.waits.rules(),
    )?;
    let mut no_child = Child::default();
    crate::text::say("Tracing. Press ? for help, and q to end.");
    let mut app = App::new(IntervalHistory::live(), &selection, read_time);
    let mut console = Console::open()?;
    while !app.is_done {
        console.draw(&app)?;
        tokio::select! {
            interval = sampler.next(&mut no_child) => match interval? {
                Some(interval) => app.history.append(interval),
                None => break,
            },
            key = console.key() => key?.map_or(Ok(()), |key| app.press(key))?,
        }
    }
    Ok(())
}

async fn replay(args: &Args, paths: &[PathBuf], selection: Selection) -> Result<()> {
    let Inputs::Dumps(archive) = Inputs::open(paths)? else {
        bail!("a perf.data file has no intervals to replay: use `tracer report`");
    };
    let history = IntervalHistory::stored(Replay::new(archive)?, selection.clone())?;
    let mut app = App::new(history, &selection, read_time);
    if let Some((since, span)) = args.since.as_ref().zip(app.history.span()) {
        app.jump_to(since.within(span))?;
    }
    let mut stop = Stop::listen()?;
    let mut ticks = tokio::time::interval(args.timing.schedule().interval);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut console = Console::open()?;
    while !app.is_done {
        console.draw(&app)?;
        tokio::select! {
            _ = ticks.tick(), if !app.history.is_paused => app.history.step(1)?,
            key = console.key() => key?.map_or(Ok(()), |key| app.press(key))?,
            () = stop.requested() => break,
        }
    }
    Ok(())
}

fn read_time(text: &str, span: (Timestamp, Timestamp)) -> Result<Timestamp, String> {
    Ok(text.parse::<When>()?.within(span))
}
