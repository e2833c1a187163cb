//! Small programs whose behaviour is known, and which time themselves.

mod chains;
mod counted;
mod cpu;
mod disk;
mod processes;
mod servers;
mod stacks;
mod waits;

use std::io;

use clap::{Parser, Subcommand};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::Value;

#[derive(Parser)]
struct Args {
    /// Say "ready", do the job for each line of input, and report on it. Otherwise do it once
    #[arg(long)]
    steered: bool,
    /// Stay on this CPU
    #[arg(long)]
    cpu: Option<usize>,
    #[arg(long)]
    nice: Option<i32>,
    /// Take this name, given in hex
    #[arg(long)]
    name: Option<String>,
    /// First start this many threads that only sleep
    #[arg(long, default_value_t = 0)]
    sleepers: usize,
    #[command(subcommand)]
    job: Job,
}

#[derive(Subcommand)]
enum Job {
    /// Do nothing
    Rest,
    #[command(flatten)]
    Chains(chains::Job),
    #[command(flatten)]
    Counted(counted::Job),
    #[command(flatten)]
    Cpu(cpu::Job),
    #[command(flatten)]
    Disk(disk::Job),
    #[command(flatten)]
    Processes(processes::Job),
    #[command(flatten)]
    Servers(servers::Job),
    #[command(flatten)]
    Stacks(stacks::Job),
    #[command(flatten)]
    Waits(waits::Job),
}

fn main() {
    let args = Args::parse();
    if args.steered {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
    }
    args.cpu.into_iter().for_each(cpu::pin);
    if let Some(nice) = args.nice {
        rustix::process::nice(nice).unwrap();
        // With autogroups a nice value counts only within a session, and a session has one too.
        rustix::process::setsid().unwrap();
        let _ = std::fs::write("/proc/self/autogroup", nice.to_string());
    }
    if let Some(hex) = &args.name {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let name: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
        rustix::thread::set_name(&std::ffi::CString::new(name).unwrap()).unwrap();
    }
    waits::start_sleepers(args.sleepers);

    let work = || match &args.job {
        Job::Rest => Value::Null,
        Job::Chains(job) => job.run(),
        Job::Counted(job) => job.run(),
        Job::Cpu(job) => job.run(),
        Job::Disk(job) => job.run(),
        Job::Processes(job) => job.run(),
        Job::Servers(job) => job.run(),
        Job::Stacks(job) => job.run(),
        Job::Waits(job) => job.run(),
    };
    if !args.steered {
        work();
        return;
    }
    println!("\"ready\"");
    for _ in io::stdin().lines() {
        println!("{}", work());
    }
}
