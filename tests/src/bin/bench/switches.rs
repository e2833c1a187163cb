//! The time that hooks add to one wakeup and one switch.
//!
//! Whole runs differ by more than that. So each tool is started, its programs are kept, and it
//! is killed. The programs are then attached by turns for a few milliseconds, and each turn is set
//! against the bare turns on either side.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tracer_tests::machine::two_cpus;
use tracer_tests::{Row, Workload};

use crate::hooks::{EMPTY, Hooks};
use crate::report::{compare, median};
use crate::tool::Tool;

const ROUNDS: usize = 12;
/// The cost depends on where the maps land in memory, so each tool is started this many times.
const STARTS: usize = 8;

/// Each of tracer's modes, with a peer.
pub const LEDGER: Pairs = &[
    ("tracer run", "runqlat"),
    ("tracer run --blame", "runqlat"),
    (
        "tracer run --blame --slow 100ms --profile -p RING",
        "runqlat",
    ),
    ("tracer run", EMPTY),
];
pub const RELEASED: Pairs = &[
    ("released run", "runqlat"),
    ("released run --blame --slow 100ms -p RING", "runqlat"),
];
pub const EXTRAS: Pairs = &[
    ("tracer offcpu -K -p RING", "offcputime -p RING"),
    (
        "tracer offcpu --call-graph fp -p RING",
        "offcputime -p RING",
    ),
    ("tracer run -e page-faults,cpu-migrations", "runqlat"),
];
type Pairs<'a> = &'a [(&'static str, &'static str)];

/// perf has no programs to borrow, and much of this cost is the reader's. So these are whole runs.
pub fn dwarf() {
    let [_, cpu] = two_cpus();
    const LAPS: u32 = 20_000;
    let mut ring = Workload::ready(&format!("--cpu {cpu} ring 2 {LAPS}"));
    let lines = ["tracer offcpu", "perf record -e cs -c 1 --call-graph dwarf"];
    let pid = ring.pid;
    let mut ns =
        || median((0..5).map(|_| ring.work().n("ns") as f64).collect()) / f64::from(2 * LAPS);
    let mut added = |line| {
        let (before, tool) = (ns(), Tool::start(&format!("{line} -o /dev/null -p {pid}")));
        let traced = ns();
        drop(tool);
        traced - (before + ns()) / 2.0
    };
    let rounds = [(); 7].map(|()| lines.map(&mut added));
    let [own, perfs] = [0, 1].map(|tool| median(rounds.iter().map(|round| round[tool]).collect()));
    compare(
        "`tracer offcpu`, added per switch, 2 threads",
        "ns",
        own,
        lines[1],
        perfs,
    );
}

pub fn run(pairs: Pairs) {
    let (allowed, mut own) = (sched_getaffinity(None).unwrap(), CpuSet::new());
    let [own_cpu, ring_cpu] = two_cpus();
    own.set(own_cpu as usize);
    let mut names: Vec<&str> = pairs.iter().flat_map(|&(own, peer)| [own, peer]).collect();
    names.sort_unstable();
    names.dedup();

    for (threads, laps, batches) in [(2, 50, 40), (2000, 1, 4)] {
        let mut ring = Workload::ready(&format!("--cpu {ring_cpu} ring {threads} {laps}"));
        let pid = ring.pid.to_string();
        // Noise only adds time, so a turn is its fastest batch.
        let mut turn = || {
            let fastest = (0..batches).map(|_| ring.work().n("ns")).min().unwrap();
            fastest as f64 / f64::from(threads * laps)
        };
        turn();
        let tools: Vec<_> = names
            .iter()
            .cycle()
            .take(STARTS * names.len())
            .map(|name| Hooks::of(&name.replace("RING", &pid)))
            .collect();
        sched_setaffinity(None, &own).unwrap();
        let (mut added, mut bare) = (vec![Vec::new(); names.len()], turn());
        for which in (0..tools.len()).cycle().take(ROUNDS * tools.len()) {
            let links = tools[which].attach();
            let traced = turn();
            drop(links);
            let before = std::mem::replace(&mut bare, turn());
            added[which % names.len()].push(traced - (before + bare) / 2.0);
        }
        sched_setaffinity(None, &allowed).unwrap();

        let cost = |name| median(added[names.binary_search(&name).unwrap()].clone());
        for &(own, peer) in pairs {
            compare(
                &format!("`{own}`, added per switch, {threads} threads"),
                "ns",
                cost(own),
                peer,
                cost(peer),
            );
        }
    }
}
