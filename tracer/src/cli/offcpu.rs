//! `tracer offcpu`: time off the CPU, by stack.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use clap::builder::RangedU64ValueParser;
use tracer_common::stacks::capture;

use super::child::{Child, Launch};
use super::flags::Watch;
use super::out::{Format, Out};
use super::sampler::Sampler;
use super::tuning::Tuning;
use super::{duration, recording};
use crate::analysis::Accumulator;
use crate::model::{Field, Profile, Selection};
use crate::render::profile;
use crate::sink::destination::Destination;
use crate::source::live::{Options, Schedule};
use crate::source::offcpu::Recorder;
use crate::text::json;

const DRAIN_EVERY: Duration = Duration::from_millis(5);

#[derive(clap::Args)]
pub struct Args {
    /// Read a perf.data file, or standard input for `-`
    #[arg(short, long, value_name = "FILE", conflicts_with_all = ["wakers", "duration", "command"])]
    input: Option<PathBuf>,
    /// Only these states: runqueue, sleep, blocked, iowait, stopped
    #[arg(long, value_name = "STATE,…", value_delimiter = ',', value_parser = state)]
    state: Vec<Field>,
    /// Only waits longer than this, such as 10ms
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    min: Option<Duration>,
    /// User stacks only
    #[arg(short = 'U', long, conflicts_with = "kernel")]
    user: bool,
    /// Kernel stacks only
    #[arg(short = 'K', long)]
    kernel: bool,
    /// How user stacks are walked
    #[arg(
        long,
        value_name = "METHOD",
        default_value = "dwarf",
        ignore_case = true
    )]
    call_graph: CallGraph,
    /// Add the stack of whoever ended each sleep
    #[arg(long)]
    wakers: bool,
    /// Stop after this long
    #[arg(short, long, value_name = "TIME", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// How many stacks a table shows
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    top: usize,
    #[command(flatten)]
    watch: Watch,
    #[command(flatten)]
    out: Out<ProfileFormat>,
    #[command(flatten)]
    tuning: Tuning,
    #[command(flatten)]
    launch: Launch,
}

#[derive(Clone, Copy, ValueEnum)]
enum CallGraph {
    /// With .eh_frame, which needs no frame pointers
    Dwarf,
    /// By frame pointers, in the kernel
    Fp,
}

#[derive(Clone, Copy, ValueEnum)]
enum ProfileFormat {
    #[value(alias = "txt")]
    Table,
    #[value(aliases = ["jsonl", "ndjson"])]
    Json,
    Folded,
    Svg,
    #[value(aliases = ["gz", "pb"])]
    Pprof,
}

impl Format for ProfileFormat {
    const TABLE: Self = Self::Table;
    const JSON: Self = Self::Json;

    fn is_binary(self) -> bool {
        matches!(self, Self::Pprof)
    }
}

fn state(text: &str) -> Result<Field, &'static str> {
    let mut states = Field::STATES
        .into_iter()
        .filter(|&state| state != Field::Run);
    let found = states.find(|state| state.word().eq_ignore_ascii_case(text.trim()));
    found.ok_or("the states are runqueue, sleep, blocked, iowait and stopped")
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let has_command = args.launch.check()?;
    let format = args.out.format(has_command)?;
    args.out.spare(&args.input)?;
    let selection = Selection {
        command: has_command,
        threads: true,
        ..args.watch.selection()
    };
    let (captured, shortest) = (args.captured(&selection), args.min.unwrap_or_default());
    if let Some(path) = &args.input {
        recording::refuse_cgroups(&selection)?;
        let mut reader = recording::open(path, false)?;
        let options = crate::source::recorded::profile::Options {
            min_ns: shortest.as_nanos() as u64,
            with_kernel: !args.user,
            with_user: !args.kernel,
        };
        let profile = crate::source::recorded::profile::import(&mut reader, &selection, &options);
        recording::close(reader, path);
        args.write(profile?, format, &selection, args.out.open(false)?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let options = Options {
        stacks: captured,
        shortest_span: shortest,
        blame: args.wakers,
        ..args.tuning.options()
    };
    let schedule = Schedule {
        interval: Duration::from_secs(1),
        count: None,
        duration: args.duration,
    };
    let mut sampler = Sampler::start(&options, &selection, schedule)?;
    let mut recorder = Recorder::start(
        &mut sampler.source.live,
        captured,
        shortest.as_nanos() as u64,
    )?;
    let to = args.out.open(has_command)?;
    crate::text::say(match has_command {
        true => "Tracing the command's time off the CPU until it exits.",
        false => "Tracing time off the CPU. Ctrl-C ends.",
    });
    let mut child = Child::start(&args.launch, args.out.claims_stdout())?;

    let mut ledger = Accumulator::default();
    loop {
        tokio::select! {
            interval = sampler.next(&mut child) => match interval? {
                Some(interval) => ledger.add(interval),
                None => break,
            },
            () = tokio::time::sleep(DRAIN_EVERY) => recorder.drain(),
        }
    }
    let profile = recorder.finish(&mut sampler.source.live, ledger.finish())?;
    args.write(profile, format, &selection, to)?;
    Ok(sampler.status())
}

impl Args {
    fn captured(&self, selection: &Selection) -> u32 {
        let user = match self.call_graph {
            CallGraph::Dwarf => capture::USER_MEMORY,
            CallGraph::Fp => capture::USER_FRAME_POINTERS,
        };
        let parts = [
            (capture::KERNEL, !self.user),
            (user, !self.kernel),
            (capture::WAKERS, self.wakers),
            (capture::EVERY_THREAD, !selection.has_ids()),
        ];
        parts.iter().filter(|part| part.1).map(|part| part.0).sum()
    }

    fn write(
        &self,
        mut profile: Profile,
        format: ProfileFormat,
        selection: &Selection,
        mut to: Destination,
    ) -> Result<()> {
        if !self.state.is_empty() {
            profile
                .stacks
                .retain(|stack| self.state.contains(&stack.state));
            profile
                .sleepers
                .retain(|sleeper| self.state.contains(&sleeper.state));
        }
        let lost = profile.health.lost;
        if lost.stacks + lost.call_sites > 0 {
            crate::text::say(format_args!(
                "tracer: warning: there was no room for {} stacks, so their time is under other stacks or under none: select fewer threads",
                lost.stacks + lost.call_sites
            ));
        }
        for reason in profile.health.unavailable.values() {
            crate::text::say(format_args!("tracer: warning: {reason}"));
        }
        let mut bytes = Vec::new();
        match format {
            ProfileFormat::Table => {
                let is_everything = !selection.has_ids() && selection.comm.is_none();
                bytes =
                    profile::table::render(&profile, self.top, is_everything, to.screen()).into();
            }
            ProfileFormat::Json => json::write_line(&mut bytes, &profile::json::of(&profile))?,
            ProfileFormat::Folded => bytes = profile::folded(&profile).into(),
            ProfileFormat::Svg => bytes = profile::flame_graph::render(&profile).into(),
            ProfileFormat::Pprof => profile::pprof::write(&profile, &mut bytes)?,
        }
        Ok(to.write_all(&bytes)?)
    }
}
