//! `tracer stat`: the counters of a command, process, cgroup or CPU.

mod counters;
mod descendants;
mod ledger;
mod list;
mod printer;
mod source;
mod subject;
mod threads;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::Instant;

use self::counters::{StatCounters, Subject};
use self::ledger::{ENDLESS, OptionalLedger};
use self::printer::Printer;
use self::source::Counting;
use self::subject::Tasks;
use super::child::{Child, Launch};
use super::flags::{Timing, Watch};
use super::out::{Out, TableOrJson};
use super::sampler::Sampler;
use super::signals::{PATIENCE, Stop};
use super::{Usage, targets};
use crate::counter::{Counts, EventList, Unavailable};
use crate::host::cpus::CpuList;
use crate::model::Selection;
use crate::source::live::{self, Schedule};
use crate::sys::descriptors;
use crate::text;

/// These follow the clock. Each ratio's two events are a group, so that they cover the same time.
const DEFAULT_EVENTS: &str = "context-switches,cpu-migrations,page-faults,\
    {cycles,instructions},{branches,branch-misses},{cache-references,cache-misses}";

#[derive(clap::Args)]
pub struct Args {
    /// Events to count, such as cycles:u,r08,{cycles,instructions}; may be repeated
    /// [default: time, switches, faults, cycles, instructions, branches and cache misses]
    #[arg(short, long = "event", value_name = "EVENT,…")]
    events: Vec<String>,
    /// Show the events that open here, or those with TEXT in a name
    #[arg(long, value_name = "TEXT", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with_all = ["events", "command"])]
    list: Option<String>,
    /// Counts for each thread as well
    #[arg(short = 'L', long, conflicts_with = "cpus")]
    threads: bool,
    /// Leave out the time ledger, whose hooks add a little kernel work to each switch
    #[arg(long)]
    no_ledger: bool,
    #[command(flatten)]
    watch: Watch,
    /// Everything on these CPUs, such as 0-3,8. With this, -a or -G, CMD only sets how long to count
    #[arg(short = 'C', long = "cpu", value_name = "LIST", value_parser = cpus)]
    cpus: Option<CpuList>,
    /// The whole machine, even with CMD
    #[arg(short, long)]
    all_cpus: bool,
    #[command(flatten)]
    timing: Timing,
    #[command(flatten)]
    out: Out<TableOrJson>,
    #[command(flatten)]
    launch: Launch,
}

fn cpus(text: &str) -> Result<CpuList, String> {
    let cpus: CpuList = text.parse()?;
    if cpus.0.is_empty() {
        return Err("give CPUs such as 0-3,8".into());
    }
    Ok(cpus)
}

impl Args {
    fn subject(&self) -> Result<(Selection, Subject)> {
        let mut selection = Selection {
            threads: self.threads,
            ..targets::pods_as_cgroups(self.watch.selection())?
        };
        let names_tasks = selection.has_ids() || selection.comm.is_some();
        let names_cpus = self.all_cpus || self.cpus.is_some() || !selection.cgroups.is_empty();
        selection.command = self.launch.is_given() && !names_cpus;
        ensure!(
            !(names_tasks && names_cpus),
            Usage("a counter follows either threads (-p, -t, --tree, --comm) or CPUs (-a, -C, -G, --pod), not both".into())
        );
        ensure!(
            !(selection.command && selection.comm.is_some()),
            Usage("--comm can't divide a command's counts: give one or the other".into())
        );
        let subject = if names_tasks || selection.command {
            targets::check_ids(&selection, &Tasks::living(&selection))?;
            Subject::Tasks(Tasks::find(&selection)?)
        } else {
            Subject::Cpus {
                cpus: self.cpus.clone(),
                cgroups: cgroup_directories(&selection.cgroups)?,
            }
        };
        Ok((selection, subject))
    }

    fn events(&self, subject: &Subject) -> Result<EventList> {
        let list = match subject {
            _ if !self.events.is_empty() => self.events.join(","),
            Subject::Cpus { cgroups, .. } if cgroups.is_empty() => {
                format!("cpu-clock,{DEFAULT_EVENTS}")
            }
            _ => format!("task-clock,{DEFAULT_EVENTS}"),
        };
        EventList::parse(&list)
            .map_err(|error| Usage(format!("{error} (see `tracer stat --list`)")).into())
    }

    /// Unless intervals are asked for, there is one result, at the end.
    fn schedule(&self) -> Schedule {
        match self.timing {
            Timing {
                interval: None,
                count: None,
                duration,
            } => Schedule {
                duration,
                ..ENDLESS
            },
            _ => self.timing.schedule(),
        }
    }

    fn objection_to_ledger(&self) -> Option<&'static str> {
        let by_cpu = self
            .cpus
            .is_some()
            .then_some("the ledger is not divided by CPU");
        by_cpu.or(self.no_ledger.then_some("--no-ledger was given"))
    }
}

/// The cgroups' directories, less those inside another, which would be counted twice.
fn cgroup_directories(cgroups: &[String]) -> Result<Vec<PathBuf>> {
    let mut directories = Vec::new();
    for cgroup in cgroups {
        let mount = crate::host::cgroup::hierarchy("perf_event")
            .context("-G needs a mounted cgroup hierarchy with perf_event")?;
        let directory = PathBuf::from(format!("{mount}{cgroup}"));
        ensure!(
            directory.is_dir(),
            "there is no cgroup {cgroup} in {mount}, the hierarchy that counters use"
        );
        directories.push(directory);
    }
    directories.sort();
    directories.dedup_by(|inner, outer| inner.starts_with(outer));
    Ok(directories)
}

pub async fn run(args: Args) -> Result<ExitCode> {
    if let Some(text) = &args.list {
        return list::run(text, &args.out).map(|()| ExitCode::SUCCESS);
    }
    let has_command = args.launch.check()?;
    let format = args.out.format(has_command)?;
    let (selection, subject) = args.subject()?;
    let events = args.events(&subject)?;
    let stop = Stop::listen()?;

    // A command that is counted alone needs few descriptors, and keeps the limit that it would have had.
    if !selection.command || !selection.pids.is_empty() || selection.tree.is_some() {
        descriptors::allow_many();
    }
    let mut ledger = OptionalLedger::attach(&selection, args.objection_to_ledger());
    let mut counters = StatCounters::open(&events, subject, args.threads)?;
    let opened = counters.sample()?.counts;
    refuse_if_forbidden(&opened)?;
    let mut printer = Printer {
        origin: live::origin(None)?,
        to: args.out.open(has_command)?,
        format,
        selection,
    };
    ledger.begin()?;
    // The first interval starts here, for all counters at once.
    counters.sample()?;
    let began = Instant::now();
    crate::text::say(banner(&opened, has_command));
    let mut child = Child::start(&args.launch, args.out.claims_stdout())?;
    descriptors::allow_many();
    child.pid().into_iter().for_each(|pid| counters.adopt(pid));

    let mut sampler = Sampler::new(
        Counting::new(counters, ledger, began),
        stop,
        args.schedule(),
    );
    for seq in 0.. {
        let Some((sample, ledger)) = sampler.next(&mut child).await? else {
            break;
        };
        // Counters only grow, so a slow reader makes the next interval longer and loses nothing.
        let printing = tokio::task::spawn_blocking(move || {
            printer.print(&sample, seq, ledger).map(|()| printer)
        });
        printer = tokio::select! {
            printed = printing => printed??,
            () = sampler.stop.patience(PATIENCE) => bail!("the output is not being read, so the last counts were not written"),
        };
    }
    Ok(sampler.status())
}

/// Missing hardware is a finding, but a run that the user may not make is a failure.
fn refuse_if_forbidden(counts: &Counts) -> Result<()> {
    let is_forbidden = counts
        .iter()
        .any(|count| count.value() == Err(Unavailable::NotPermitted));
    if is_forbidden && counts.iter().all(|count| count.value().is_err()) {
        bail!("counting is {}", Unavailable::NotPermitted);
    }
    Ok(())
}

fn banner(counts: &Counts, has_command: bool) -> String {
    let events = text::units::counted(counts.iter().len() as u64, "event");
    format!(
        "Tracing {events}{}",
        if has_command {
            " until the command exits."
        } else {
            ". Ctrl-C ends."
        }
    )
}
