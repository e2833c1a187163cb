//! What the loader costs: its CPU time, its start, and the bytes that it writes.

use std::thread;
use std::time::{Duration, Instant};

use tracer_tests::oracle::{Usage, size_of_files};
use tracer_tests::{Tracer, Workload};

use crate::report::{compare, digits, median, state};
use crate::tool::{RELEASED, Tool, command};

pub fn cpu_per_dump() {
    const DUMPS: u32 = 10;
    const PEER: &str = "pidstat -t -u -w 1";
    for threads in [1000, 10_000] {
        let _sleepers = Workload::ready(&format!("--sleepers {threads} rest"));
        let lines = ["tracer run", "tracer run -L", PEER];
        let tools = lines.map(Tool::start);
        let cpu_ns = || tools.each_ref().map(|tool| Usage::of(tool.pid()).cpu_ns);
        let before = cpu_ns();
        thread::sleep(Duration::from_secs(DUMPS.into()));
        let after = cpu_ns();
        let ms = |which: usize| (after[which] - before[which]) as f64 / 1e6 / f64::from(DUMPS);
        for (which, line) in lines[..2].iter().enumerate() {
            let measure = format!("`{line}`, CPU per dump, {threads} sleeping threads");
            compare(&measure, "ms", ms(which), PEER, ms(2));
        }
    }
}

pub fn launches() {
    first_dump();
    let sleeper = Workload::ready("rest");
    for program in ["tracer"]
        .into_iter()
        .chain(RELEASED.get().map(|_| "released"))
    {
        for name in ["profile", "why"] {
            let launch = |_| {
                let line = format!("{program} {name} -d 10ms -o /dev/null -p {}", sleeper.pid);
                let (start, mut tracer) = (Instant::now(), Tracer::start(&mut command(&line)));
                let seconds = start.elapsed().as_secs_f64();
                tracer.child.wait().unwrap();
                seconds
            };
            let seconds = digits(median((0..11).map(launch).collect()));
            state(
                &format!("`{program} {name}`, from launch to sampling"),
                &format!("{seconds} s"),
                "",
            );
        }
    }
}

fn first_dump() {
    let interval = Duration::from_millis(100);
    let launch = |_| {
        let start = Instant::now();
        let mut tracer = Tracer::run("--interval 100ms");
        tracer.next_dump();
        (start.elapsed() - interval).as_secs_f64()
    };
    let seconds = digits(median((0..11).map(launch).collect()));
    state(
        "first dump after launch, beyond the interval",
        &format!("{seconds} s"),
        "",
    );
}

/// tracer writes as time passes, so it runs for just as long as the load does.
pub fn bytes_written() {
    let directory = tempfile::tempdir().unwrap();
    let [plain, stored, peers] =
        ["dump", "dumps", "perf.data"].map(|name| directory.path().join(name));
    let mut ring = Workload::ready("--cpu 0 ring 2 500000");
    let perf = Tool::start(&format!("perf sched record -o {}", peers.display()));
    let runs = [("--dir", &stored), ("-o", &plain)];
    let tracers = runs.map(|(flag, path)| Tracer::run(&format!("{flag} {}", path.display())));
    ring.work();
    tracers.into_iter().for_each(|tracer| drop(tracer.stop()));
    drop(perf);
    let kb = |path| size_of_files(path) as f64 / 1e3;
    for (flag, path) in runs {
        let measure = format!("written by `run {flag}` over a million switches");
        compare(&measure, "kB", kb(path), "perf sched record", kb(&peers));
    }
}
