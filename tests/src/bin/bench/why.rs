//! What `tracer why` costs at a high rate of switches, and how soon it answers.

use std::time::Instant;

use tracer_tests::machine::two_cpus;
use tracer_tests::tracer::command;
use tracer_tests::{Row, Tracer, Workload};

use crate::report::{compare, digits, median, state};
use crate::tool::{Tool, cpu_ms, peak_mib};

const RATE: u32 = 100_000;
const SECONDS: u32 = 10;
const ROUNDS: usize = 5;
const PEER: &str = "perf sched record";

pub fn run() {
    let cpu = two_cpus()[1];
    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().join("perf.data").display().to_string();
    for (threads, laps) in [(2, 25_000), (200, 250)] {
        let lines = |pid: u32, seconds: u32| {
            [
                format!("tracer why -d {seconds} -o /dev/null -p {pid}"),
                format!("{PEER} -o {data} -- sleep {seconds}"),
            ]
        };
        let mut ring = Workload::ready(&format!("--cpu {cpu} ring {threads} {laps}"));
        let hooks = lines(ring.pid, 60).map(|line| hooks_ns(&line, &mut ring, threads * laps));

        // A tool's start and end are the same for any number of switches, so a short run is taken from a long one.
        let paced = Workload::start(&format!("--cpu {cpu} paced-ring {threads} {RATE}"));
        let [short, long] =
            [1, 1 + SECONDS].map(|seconds| lines(paced.pid, seconds).map(|line| cpu_ms(&line)));
        let [own, perfs] =
            [0, 1].map(|tool| (long[tool] - short[tool]) * 1e6 / f64::from(RATE * SECONDS));
        let measure = format!(
            "`why`, added per switch, {threads} threads: {} ns in hooks, and its reader",
            digits(hooks[0])
        );
        compare(&measure, "ns", hooks[0] + own, PEER, hooks[1] + perfs);
    }

    let paced = Workload::start(&format!("--cpu {cpu} paced-ring 16 {RATE}"));
    let line = |seconds| format!("why -d {seconds} -o /dev/null -p {}", paced.pid);
    let answer_seconds = |_| {
        let mut tracer = Tracer::start(&mut command(&line(SECONDS)));
        let start = Instant::now();
        assert!(tracer.child.wait().unwrap().success());
        start.elapsed().as_secs_f64() - f64::from(SECONDS)
    };
    let seconds = digits(median((0..3).map(answer_seconds).collect()));
    state(
        &format!("`why`, answer after {SECONDS} s at {RATE} switches a second"),
        &format!("{seconds} s"),
        "",
    );
    let [short, long] = [SECONDS, 10 * SECONDS]
        .map(|seconds| digits(peak_mib(&format!("tracer {}", line(seconds)))));
    state(
        &format!("`why`, peak memory then, and at {} s", 10 * SECONDS),
        &format!("{short} MiB, {long} MiB"),
        "",
    );
}

/// How much longer a switch takes under a tool, whose reader has another CPU.
fn hooks_ns(line: &str, ring: &mut Workload, switches: u32) -> f64 {
    let mut ns =
        || median((0..5).map(|_| ring.work().n("ns") as f64).collect()) / f64::from(switches);
    let added = |_| {
        let (before, tool) = (ns(), Tool::start(line));
        let traced = ns();
        drop(tool);
        traced - (before + ns()) / 2.0
    };
    median((0..ROUNDS).map(added).collect())
}
