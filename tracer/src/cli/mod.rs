//! The command line. Each subcommand's file parses its flags, calls the library and prints.

mod capture;
mod check;
mod child;
mod diff;
mod disasm;
mod duration;
mod events;
mod flags;
mod inputs;
mod manual;
mod metrics;
mod out;
mod profile;
mod recording;
mod report;
mod run;
mod sampler;
mod selected_rows;
mod signals;
mod slow;
mod stat;
mod storage;
mod targets;
mod top;
mod tuning;
mod usage;
mod wait_rules;
mod when;
pub(crate) mod why;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use self::usage::Usage;
use crate::{stack, worker};

/// Where each process's time went, and who took it
#[derive(Parser)]
#[command(name = "tracer", version, max_term_width = 100)]
enum Command {
    /// Account for every process's time: running, waiting for a CPU, asleep, blocked
    Run(Box<run::Args>),
    /// Say why a process is slow: follow its waits to the code, file or neighbour that took the time
    Why(why::Args),
    /// Count hardware and software events of a command, process, cgroup or CPU
    Stat(stat::Args),
    /// Profile all of a thread's time by stack: which code ran, and which waited
    Profile(profile::ProfileArgs),
    /// Profile time off the CPU by stack: which code waited, and for how long
    Offcpu(profile::OffCpuArgs),
    /// Show scheduler events or any other tracepoint one by one, live or from perf.data
    Events(events::Args),
    /// Total dumps or perf.data files, and say what went wrong in them
    Report(report::Args),
    /// Say what changed between two recordings, or two windows of one
    Diff(diff::Args),
    /// Show the ledger on a live screen, or replay a recording
    Top(top::Args),
    /// Show the instructions that a branch trace ran
    Disasm(disasm::Args),
    /// Say what works on this machine, what doesn't, and how to fix it
    Check,
    /// Print the JSON Schema of a dump
    Schema,
    /// Print a script that completes tracer's commands and flags in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Write man pages to a directory
    #[command(hide = true)]
    Man { directory: PathBuf },
    /// Read other programs' files for the tracer that started this
    #[command(hide = true, name = worker::COMMAND)]
    Worker,
}

/// Runs the `tracer` command on this process's arguments.
pub fn main() -> ExitCode {
    let error = match execute(Command::parse()) {
        Ok(status) => return status,
        Err(error) => error,
    };
    if is_closed_pipe(&error) {
        return ExitCode::SUCCESS;
    }
    // A verifier's log has many lines.
    for line in format!("tracer: {error:#}").lines() {
        crate::text::say(line);
    }
    ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
}

fn execute(command: Command) -> Result<ExitCode> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let _context = runtime.enter();
    match command {
        Command::Run(args) => runtime.block_on(run::run(*args)),
        Command::Stat(args) => {
            let status = runtime.block_on(stat::run(args));
            // A write that nobody reads must not keep the process alive.
            runtime.shutdown_background();
            status
        }
        Command::Why(args) => runtime.block_on(args.run()),
        Command::Profile(args) => runtime.block_on(args.run()),
        Command::Offcpu(args) => runtime.block_on(args.run()),
        Command::Events(args) => runtime.block_on(events::run(args)),
        Command::Report(args) => report::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Top(args) => runtime.block_on(top::run(args)),
        Command::Disasm(args) => disasm::run(args),
        Command::Worker => Ok(worker::serve(&stack::jobs()).map(|()| ExitCode::SUCCESS)?),
        Command::Check => check::run(),
        Command::Schema => manual::schema().map(|()| ExitCode::SUCCESS),
        Command::Completions { shell } => {
            manual::completions(Command::command(), shell).map(|()| ExitCode::SUCCESS)
        }
        Command::Man { directory } => {
            manual::man_pages(Command::command(), &directory).map(|()| ExitCode::SUCCESS)
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let mut causes = error
        .chain()
        .filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
}
