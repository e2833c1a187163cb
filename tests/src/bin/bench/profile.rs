//! What `tracer profile` costs a busy program, and what it takes to get to a flame graph.

use tracer_tests::Workload;

use crate::report::{compare, digits, mean_and_margin, median, state};
use crate::tool::{Tool, cpu_ms, peak_mib};

const PAIRS: usize = 40;
const SECONDS: u32 = 10;

pub fn run() {
    slowdown();
    let busy = Workload::start(&format!("crunch {}", u32::MAX));
    let directory = tempfile::tempdir().unwrap();
    let [svg, data] =
        ["x.svg", "perf.data"].map(|name| directory.path().join(name).display().to_string());
    let own = |seconds| format!("tracer profile -d {seconds} -o {svg} -p {}", busy.pid);
    let record = format!(
        "perf record -F 99 --call-graph dwarf -o {data} -p {} -- sleep {SECONDS}",
        busy.pid
    );
    let rounds = [(); 3].map(|()| {
        [
            cpu_ms(&own(SECONDS)),
            cpu_ms(&record) + cpu_ms(&format!("perf script -i {data}")),
        ]
    });
    let [own_ms, peers_ms] =
        [0, 1].map(|which| median(rounds.iter().map(|round| round[which]).collect()));
    let measure =
        format!("`profile`, CPU from start to flame graph, {SECONDS} s of 2 busy threads");
    compare(
        &measure,
        "ms",
        own_ms,
        "perf record -F 99 --call-graph dwarf, perf script",
        peers_ms,
    );
    let [short, long] = [SECONDS, 10 * SECONDS].map(|seconds| digits(peak_mib(&own(seconds))));
    state(
        "peak memory of that, and at ten times the duration",
        &format!("{short} MiB, {long} MiB"),
        "",
    );
}

/// The same work is timed without tracer and with it, in turns.
fn slowdown() {
    let mut worker = Workload::ready("crunch 300000");
    let line = format!("tracer profile -o /dev/null -p {}", worker.pid);
    let pair = |_| {
        let mut time = || worker.work().as_f64().unwrap();
        let before = time();
        let tracer = Tool::start(&line);
        let traced = time();
        drop(tracer);
        (2.0 * traced / (before + time()) - 1.0) * 100.0
    };
    let (mean, margin) = mean_and_margin(&(0..PAIRS).map(pair).collect::<Vec<_>>());
    state(
        "`profile` at 99 Hz, slowdown of 2 busy threads",
        &format!("{mean:.2} ± {margin:.2}%"),
        "",
    );
}
