//! What `tracer profile` costs a busy program, and what it takes to get to a flame graph.

use std::thread::sleep;
use std::time::Duration;

use tracer_tests::Workload;

use crate::report::{compare, digits, mean_and_margin, state};
use crate::tool::{Tool, cpu_ms, peak_mib};

const TURNS: usize = 20;
const SECONDS: u32 = 10;
/// A JIT compiler has done most of its work by then.
const WARM_UP: Duration = Duration::from_secs(20);

pub fn run() {
    let slowdown = in_turns(Workload::ready("crunch 300000"), |bare, traced| {
        traced / bare - 1.0
    });
    state("`profile`, slowdown of 2 busy threads", &slowdown, "");
    let taken = in_turns(Workload::ready("gaps 1000"), |bare, traced| traced - bare);
    state("`profile`, time taken from 2 busy threads", &taken, "");

    let busy = Workload::start(&format!("crunch {}", u32::MAX));
    let directory = tempfile::tempdir().unwrap();
    let [svg, data] =
        ["x.svg", "perf.data"].map(|name| directory.path().join(name).display().to_string());
    let own = |seconds| format!("tracer profile -d {seconds} -o {svg} -p {}", busy.pid);
    for (seconds, rate) in [(SECONDS, ""), (SECONDS, " -F 99"), (10 * SECONDS, " -F 99")] {
        let peer = format!("perf record --call-graph dwarf{rate}");
        let record = format!("{peer} -o {data} -p {} -- sleep {seconds}", busy.pid);
        let peers_ms = cpu_ms(&record) + cpu_ms(&format!("perf script -i {data}"));
        let measure = format!("`profile`, CPU from start to flame graph, {seconds} s");
        compare(
            &measure,
            "ms",
            cpu_ms(&own(seconds)),
            &format!("{peer}, perf script"),
            peers_ms,
        );
    }
    let [short, long] = [SECONDS, 10 * SECONDS].map(|seconds| digits(peak_mib(&own(seconds))));
    state(
        &format!("`profile`, peak memory at {SECONDS} s and at ten times that"),
        &format!("{short} MiB, {long} MiB"),
        "",
    );
}

/// tracer's own CPU time and memory, as it profiles a job that doesn't end.
pub fn steady_cost(name: &str, mut job: Workload) {
    job.go();
    sleep(WARM_UP);
    let line = |seconds| format!("tracer profile -d {seconds} -o /dev/null -p {}", job.pid);
    let [short_ms, long_ms] = [SECONDS, 10 * SECONDS].map(|seconds| cpu_ms(&line(seconds)));
    let percent = (long_ms - short_ms) / f64::from(9 * SECONDS) / 10.0;
    state(
        &format!("`profile` of {name}, CPU for {SECONDS} s, and from then on"),
        &format!("{} ms, {}% of a CPU", digits(short_ms), digits(percent)),
        "",
    );
    let [short, long] = [SECONDS, 10 * SECONDS].map(|seconds| digits(peak_mib(&line(seconds))));
    state(
        &format!("`profile` of {name}, peak memory at {SECONDS} s and at ten times that"),
        &format!("{short} MiB, {long} MiB"),
        "",
    );
}

/// Sets a job's figure under tracer against those without it on either side. `share` compares two.
pub fn in_turns(mut worker: Workload, share: impl Fn(f64, f64) -> f64) -> String {
    let line = format!("tracer profile -o /dev/null -p {}", worker.pid);
    let turn = |_| {
        let mut figure = || worker.work().as_f64().unwrap();
        let before = figure();
        let tracer = Tool::start(&line);
        let traced = figure();
        drop(tracer);
        100.0 * share((before + figure()) / 2.0, traced)
    };
    let (mean, margin) = mean_and_margin(&(0..TURNS).map(turn).collect::<Vec<_>>());
    format!("{mean:.2} ± {margin:.2}%")
}
