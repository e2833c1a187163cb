//! Measures tracer beside its peers in one run, and prints the rows of the table in `docs/cost.md`.

mod crowds;
mod day;
mod hooks;
mod java;
mod loader;
mod memory;
mod node;
mod page;
mod postgres;
mod profile;
mod recordings;
mod report;
mod requests;
mod slow;
mod storage;
mod switches;
mod tool;
mod week;
mod why;

use clap::{Parser, ValueEnum};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Benchmark {
    /// Time added to each switch
    Switches,
    /// The same with stacks, and with counters
    Extras,
    /// Time added to each request by the hooks on sockets
    Requests,
    /// The loader's CPU time under `--slow`
    Slow,
    /// Ten minutes of servers with nothing wrong, under `--slow`
    Healthy,
    /// The loader's CPU time for each dump
    Dumps,
    /// Time from launch to the first dump
    Start,
    /// Bytes written under a switch-heavy load
    Bytes,
    /// The slowdown of a database
    Pgbench,
    /// Profiling a busy program
    Profile,
    /// The time that profiling takes from a JVM
    JavaSlowdown,
    /// The CPU time and memory of profiling a JVM
    JavaCost,
    /// The time that profiling takes from Node
    NodeSlowdown,
    /// The CPU time and memory of profiling Node
    NodeCost,
    /// Following waits on a machine that switches fast
    Why,
    /// `--slow` and `why` beside very many goroutines or Java threads
    Crowds,
    /// Reading a million scheduler events
    Recordings,
    /// Reporting a day of dumps
    Report,
    /// The size of a week with everything on, and a flame graph from it
    Week,
    /// Opening the page of such a day, and clicking in it
    Page,
    /// Disassembling a branch trace
    Disasm,
    /// Memory through a soak. It changes `pid_max`, so it runs in a guest alone
    Memory,
    /// What `--dir` takes in a day. It makes cgroups, so it runs in a guest alone
    Storage,
}

#[derive(Parser)]
struct Args {
    /// [default: all that run on the host]
    benchmarks: Vec<Benchmark>,
}

fn main() {
    let mut benchmarks = Args::parse().benchmarks;
    if benchmarks.is_empty() {
        benchmarks.extend(
            Benchmark::value_variants()
                .iter()
                .filter(|&&b| !matches!(b, Benchmark::Memory | Benchmark::Storage)),
        );
    }
    report::heading();
    for benchmark in benchmarks {
        match benchmark {
            Benchmark::Switches => switches::run(switches::LEDGER),
            Benchmark::Extras => {
                switches::run(switches::EXTRAS);
                switches::dwarf();
            }
            Benchmark::Requests => requests::run(),
            Benchmark::Slow => slow::loader(),
            Benchmark::Healthy => slow::healthy(),
            Benchmark::Dumps => loader::cpu_per_dump(),
            Benchmark::Start => loader::first_dump(),
            Benchmark::Bytes => loader::bytes_written(),
            Benchmark::Pgbench => postgres::slowdown(),
            Benchmark::Profile => profile::run(),
            Benchmark::JavaSlowdown => java::slowdown(),
            Benchmark::JavaCost => java::own_cost(),
            Benchmark::NodeSlowdown => node::slowdown(),
            Benchmark::NodeCost => node::own_cost(),
            Benchmark::Why => why::run(),
            Benchmark::Crowds => crowds::run(),
            Benchmark::Recordings => recordings::scheduler(),
            Benchmark::Report => day::run(),
            Benchmark::Week => week::run(),
            Benchmark::Page => page::run(),
            Benchmark::Disasm => recordings::disasm(),
            Benchmark::Memory => memory::soak(),
            Benchmark::Storage => storage::bytes_a_day(),
        }
    }
}
