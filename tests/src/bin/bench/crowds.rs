//! What very many goroutines or Java threads cost `--slow` while nothing is slow, and how soon `why` answers when a request hangs among them.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use tracer_tests::machine::free_port;
use tracer_tests::profile::{frames_with, stop};
use tracer_tests::tools::output_of;
use tracer_tests::tracer::{command, finished};
use tracer_tests::why::last_step;
use tracer_tests::{Tracer, Workload, total};

use crate::report::{digits, state};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/bench");

pub fn run() {
    let directory = tempfile::tempdir().unwrap();
    let program = directory.path().join("crowd");
    let mut build = Command::new("go");
    output_of(
        build
            .args(["build", "-o"])
            .arg(&program)
            .arg(format!("{SOURCES}/crowd.go")),
    );
    measure(&mut Command::new(program), 100_000, "goroutines");
    measure(
        Command::new("java").arg(format!("{SOURCES}/Crowd.java")),
        2000,
        "Java threads",
    );
}

fn measure(program: &mut Command, count: u32, what: &str) {
    let port = free_port();
    let crowd = Workload::of(program.args([port.to_string(), count.to_string()]));
    let dumps = finished(&format!("run --slow 100ms --count 25 -p {}", crowd.pid)).json_lines();
    let steady = Vec::from_iter(&dumps[5..]);
    let share = total(&steady, "self.cpu_ns") as f64 / total(&steady, "interval_ns") as f64;
    let measure = format!("`run --slow 100ms`, share of a CPU beside {count} idle {what}");
    state(&measure, &format!("{}%", digits(100.0 * share)), "");

    let mut tracer = Tracer::start(&mut command(&format!("why -d 5m -p {}", crowd.pid)));
    let mut request = TcpStream::connect(("127.0.0.1", port)).unwrap();
    request.write_all(b"\n").unwrap();
    std::thread::sleep(Duration::from_secs(3));
    let start = Instant::now();
    let answer = stop(&mut tracer);
    let seconds = start.elapsed().as_secs_f64();
    assert!(
        frames_with(last_step(&answer["paths"][0]), "holds") > 0,
        "{answer}"
    );
    let measure = format!("`why`, answer to a hang among {count} {what}");
    state(&measure, &format!("{} s", digits(seconds)), "");
}
