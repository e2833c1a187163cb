//! What `tracer profile` costs a JVM that keeps two CPUs busy, and what it takes itself.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use tracer_tests::Workload;

use crate::profile::in_turns;
use crate::report::{digits, state};
use crate::tool::{cpu_ms, peak_mib};

const SECONDS: u32 = 10;
/// The JIT compilers have done most of their work by then.
const WARM_UP: Duration = Duration::from_secs(20);

fn busy(job: &str) -> Workload {
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/bench/Busy.java");
    Workload::of(Command::new("java").arg(source).args(job.split(' ')))
}

pub fn slowdown() {
    let taken = in_turns(busy("gaps 1000"), |bare, traced| traced - bare);
    state(
        "`profile`, time taken from 2 busy Java threads, 100 frames deep",
        &taken,
        "",
    );
}

pub fn own_cost() {
    let mut compiler = busy(&format!("compile {}", i32::MAX));
    compiler.go();
    sleep(WARM_UP);
    let line = |seconds| {
        format!(
            "tracer profile -d {seconds} -o /dev/null -p {}",
            compiler.pid
        )
    };
    let [short_ms, long_ms] = [SECONDS, 10 * SECONDS].map(|seconds| cpu_ms(&line(seconds)));
    let percent = (long_ms - short_ms) / f64::from(9 * SECONDS) / 10.0;
    let measure = "`profile` of javac on 2 threads";
    let cpu = format!("{} ms, {}% of a CPU", digits(short_ms), digits(percent));
    state(
        &format!("{measure}, CPU for {SECONDS} s, and from then on"),
        &cpu,
        "",
    );
    let [short, long] = [SECONDS, 10 * SECONDS].map(|seconds| digits(peak_mib(&line(seconds))));
    state(
        &format!("{measure}, peak memory at {SECONDS} s and at ten times that"),
        &format!("{short} MiB, {long} MiB"),
        "",
    );
}
