//! What `run --slow` costs the loader while nothing is slow, and that it then has nothing to say.

use std::process::Command;
use std::thread;
use std::time::Duration;

use tracer_tests::machine::binary;
use tracer_tests::oracle::{Usage, keyed_number};
use tracer_tests::slow::SlowRun;
use tracer_tests::tiers::Tiers;
use tracer_tests::tools::tracer_on;
use tracer_tests::tracer::Finished;
use tracer_tests::{Row, total, workload};

use crate::report::{digits, state};
use crate::tool::EVERYTHING;

/// tracer and the threads have a pid namespace to themselves, all of which is watched.
pub fn loader() {
    const DUMPS: [usize; 2] = [5, 25];
    for (threads, job) in [
        ("that sleep", "--sleepers 1000 sleep 3600000"),
        ("that switch 20000 times a second", "paced-ring 1000 20000"),
    ] {
        let (workload, tracer) = (workload::path(), binary("tracer"));
        let script = format!(
            "{workload} {job} & sleep 1; {} run {EVERYTHING} --count {}",
            tracer.display(),
            DUMPS[1]
        );
        let dumps = Finished::of(Command::new("unshare").args([
            "-pf",
            "--mount-proc",
            "sh",
            "-c",
            &script,
        ]))
        .json_lines();
        let steady: Vec<_> = dumps[DUMPS[0]..].iter().collect();
        let percent =
            100.0 * total(&steady, "self.cpu_ns") as f64 / total(&steady, "interval_ns") as f64;
        let measure =
            format!("`run {EVERYTHING}`, the loader's share of a CPU, 1000 threads {threads}");
        state(&measure, &format!("{}%", digits(percent)), "");
    }
}

pub fn healthy() {
    const MINUTES: u32 = 10;
    let tiers = Tiers::start();
    let _loads = (tiers.load(1, ""), tiers.postgres.bench("-c 4 -R 500"));
    let run = SlowRun::start(&format!(
        "--slow 100ms --profile --interval 10s --tree {}",
        std::process::id()
    ));
    let pid = run.tracer.child.id();
    let [first, last] = [1, MINUTES - 1].map(|minutes| {
        thread::sleep(Duration::from_mins(minutes.into()));
        let anonymous_kib = keyed_number(format!("/proc/{pid}/status"), "RssAnon:");
        (digits(anonymous_kib as f64 / 1024.0), Usage::of(pid).cpu_ns)
    });
    let directory = run.stop();
    let report = tracer_on("report", directory.path()).json_lines().remove(0);
    eprintln!(
        "{}",
        tracer_on("report --format table --top 8", directory.path()).stdout
    );
    let percent = (last.1 - first.1) as f64 / f64::from(MINUTES - 1) / 60e7;
    let measure = |what: &str| {
        format!("`run {EVERYTHING}`, {MINUTES} minutes of nginx and PostgreSQL: {what}")
    };
    let counts = [report.rows("findings").len(), report.rows("slow").len()];
    state(
        &measure("findings, and episodes stored"),
        &format!("{} and {}", counts[0], counts[1]),
        "",
    );
    state(
        &measure("anonymous memory after 1 minute and at the end"),
        &format!("{} and {} MiB", first.0, last.0),
        "",
    );
    state(
        &measure("the loader's share of a CPU"),
        &format!("{}%", digits(percent)),
        "",
    );
}
