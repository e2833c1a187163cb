//! Reading recordings: `report` and `events -i` beside perf, and `disasm` beside objdump.

use std::path::Path;

use tracer_tests::binutils::{Listed, code_segments, listing};
use tracer_tests::recording::Recording;
use tracer_tests::tools::output_of;
use tracer_tests::workload;

use crate::report::{compare, digits, median, state};
use crate::tool::{command, cpu_ms, peak_mib};

const ROUNDS: usize = 5;
const RANGES: usize = 100_000;
const DISTINCT_RANGES: usize = 2000;

/// The median CPU time of each command, run in turns.
fn race<const N: usize>(lines: [String; N]) -> [f64; N] {
    let rounds = [(); ROUNDS].map(|()| lines.each_ref().map(|line| cpu_ms(line)));
    std::array::from_fn(|index| median(rounds.iter().map(|round| round[index]).collect()))
}

/// A row with the peak memory of `tracer ARGS` on each of two files.
fn memory_row(measure: &str, args: &str, files: [&Path; 2]) {
    let [small, large] =
        files.map(|file| digits(peak_mib(&format!("tracer {args} {}", file.display()))));
    state(
        &format!("peak memory of {measure}, and at ten times the size"),
        &format!("{small} MiB, {large} MiB"),
        "",
    );
}

pub fn scheduler() {
    let directory = tempfile::tempdir().unwrap();
    let files = ["small", "large"].map(|name| directory.path().join(name));
    // A lap is two switches, each with a wakeup and a runtime event.
    for (file, laps) in files.iter().zip([166_667, 1_666_670]) {
        let ring = format!("{} --cpu 0 ring 2 {laps}", workload::path());
        output_of(&mut command(&format!(
            "perf sched record -N -o {} -- {ring}",
            file.display()
        )));
    }
    let small = files[0].display();
    let events = output_of(&mut command(&format!(
        "tracer events --format table -i {small}"
    )))
    .lines()
    .count();
    let lines = [
        "tracer report",
        "perf sched timehist -s -i",
        "tracer events --format table -i",
        "tracer events -i",
        "perf script -i",
    ];
    let [report, timehist, table, json, script] = race(lines.map(|line| format!("{line} {small}")));
    compare(
        &format!("CPU for `report`, {events} events"),
        "ms",
        report,
        "perf sched timehist -s",
        timehist,
    );
    compare(
        "CPU for `events -i`, as a table",
        "ms",
        table,
        "perf script",
        script,
    );
    compare(
        "CPU for `events -i`, as JSON",
        "ms",
        json,
        "perf script",
        script,
    );
    for (measure, args) in [("`report`", "report"), ("`events -i`", "events -i")] {
        memory_row(measure, args, [&files[0], &files[1]]);
    }
}

/// The ranges are straight runs of the C library, spread over all its code.
pub fn disasm() {
    let library = output_of(&mut command("cc -print-file-name=libc.so.6"));
    let library = Path::new(library.trim()).canonicalize().unwrap();
    let listing = listing("objdump", &library, &[".text"]);
    let runs: Vec<_> = listing
        .split_inclusive(Listed::always_branches)
        .map(|run| [run[0].address, run[run.len() - 1].address])
        .collect();
    let runs: Vec<_> = runs
        .iter()
        .step_by(runs.len() / DISTINCT_RANGES)
        .take(DISTINCT_RANGES)
        .collect();

    let directories = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let files =
        [(&directories[0], RANGES), (&directories[1], 10 * RANGES)].map(|(directory, ranges)| {
            let mut recording = Recording::of_branches();
            recording.mmap(100, code_segments(&library)[0], library.to_str().unwrap());
            let branches = |sample: usize| {
                (sample * 25..=sample * 25 + 25).map(|at| {
                    (
                        runs[at % runs.len()][1],
                        runs[(at + 1) % runs.len()][0],
                        false,
                    )
                })
            };
            for sample in 0..ranges / 25 {
                recording.branches(&Vec::from_iter(branches(sample)));
                if sample % 500 == 0 {
                    recording.end_round();
                }
            }
            recording.save(directory.path())
        });
    let objdump = |[first, last]: &[u64; 2]| {
        cpu_ms(&format!(
            "objdump -d --start-address={first} --stop-address={} {}",
            last + 1,
            library.display()
        ))
    };
    let peers: f64 = runs.iter().map(|run| objdump(run)).sum();
    let own = race(
        ["table", "json"]
            .map(|format| format!("tracer disasm --format {format} -i {}", files[0].display())),
    );
    for (format, own) in ["a table", "JSON"].into_iter().zip(own) {
        let measure =
            format!("CPU for `disasm` as {format}, {RANGES} ranges, {DISTINCT_RANGES} distinct");
        compare(
            &measure,
            "ms",
            own,
            "objdump once for each distinct range",
            peers,
        );
    }
    memory_row("`disasm`", "disasm -i", [&files[0], &files[1]]);
}
