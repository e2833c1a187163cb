//! What `--profile` adds to the loader's CPU time, and whether its memory stays flat.

use std::thread::sleep;
use std::time::Duration;

use tracer_tests::oracle::keyed_number;
use tracer_tests::{Tracer, Workload, total};

use crate::report::{digits, state};

const BUSY_CPUS: f64 = 2.0;
const SECONDS: u64 = 110;
/// The first interval reads the programs' tables.
const WARM_UP_SECONDS: u64 = 11;

pub fn run() {
    let busy = Workload::start(&format!("crunch {}", u32::MAX));
    let idle = Workload::ready("rest");
    let runs = [("--profile", &busy), ("--profile", &idle), ("", &idle)].map(|(flag, job)| {
        Tracer::run(&format!(
            "{flag} --interval 10s -d {SECONDS} -p {}",
            job.pid
        ))
    });
    let status = format!("/proc/{}/status", runs[0].child.id());
    let [first, last] = [WARM_UP_SECONDS, SECONDS - WARM_UP_SECONDS - 5].map(|seconds| {
        sleep(Duration::from_secs(seconds));
        digits(keyed_number(&status, "RssAnon:") as f64 / 1024.0)
    });
    let [busy, idle, plain] = runs.map(|tracer| {
        let dumps = tracer.finish();
        let steady = Vec::from_iter(&dumps[1..]);
        100.0 * total(&steady, "self.cpu_ns") as f64 / total(&steady, "interval_ns") as f64
    });
    let eight = idle - plain + (busy - idle) * 8.0 / BUSY_CPUS;
    let [none, two, eight] = [idle - plain, busy - plain, eight].map(digits);
    state(
        "`--profile`, the loader's added share of a CPU with 0 and 2 busy CPUs, and scaled to 8",
        &format!("{none}%, {two}%, {eight}%"),
        "",
    );
    state(
        "`run --profile`, anonymous memory after 11 s and after 105 s",
        &format!("{first} and {last} MiB"),
        "",
    );
}
