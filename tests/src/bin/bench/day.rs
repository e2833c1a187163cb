//! `tracer report` on a day of dumps, beside DuckDB and jq.

use std::fs::File;
use std::io::Write;
use std::iter::zip;
use std::path::Path;
use std::process::{Command, Stdio};

use tracer_tests::day::{Day, figures, totals_query};
use tracer_tests::tools::{duckdb, on_cores};

use crate::report::{compare, digits, median, state};
use crate::tool::command;

const INTERVALS: u64 = 8640;
const ROUNDS: usize = 3;

/// A command's CPU time in seconds, its peak memory in MiB, and the seconds that it took.
fn cost(command: &Command, input: Stdio) -> [f64; 3] {
    let mut time = Command::new("time");
    time.args(["-f", "%U %S %M %e"])
        .arg(command.get_program())
        .args(command.get_args());
    let output = time.stdin(input).stdout(Stdio::null()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{said}");
    let numbers: Vec<f64> = said
        .lines()
        .last()
        .unwrap()
        .split(' ')
        .map(|n| n.parse().unwrap())
        .collect();
    [numbers[0] + numbers[1], numbers[2] / 1024.0, numbers[3]]
}

/// The median costs of two commands, run in turns.
fn race(commands: &[Command; 2]) -> [[f64; 3]; 2] {
    let rounds = [(); ROUNDS].map(|()| commands.each_ref().map(|it| cost(it, Stdio::null())));
    [0, 1].map(|at| {
        [0, 1, 2].map(|kind| median(rounds.iter().map(|round| round[at][kind]).collect()))
    })
}

/// Stores a day as `--dir` does: a frame for each dump, and a file for each hour.
fn store(day: &Day, directory: &Path) {
    let mut compressor = zstd::bulk::Compressor::default();
    compressor.include_checksum(true).unwrap();
    for hour in 0..24 {
        let mut file = File::create(directory.join(format!("{hour:02}.jsonl.zst"))).unwrap();
        for seq in hour * INTERVALS / 24..(hour + 1) * INTERVALS / 24 {
            let frame = compressor.compress((day.dump(seq) + "\n").as_bytes());
            file.write_all(&frame.unwrap()).unwrap();
        }
    }
}

fn one_core_and_two(day: &Day) {
    let directory = tempfile::tempdir().unwrap();
    store(day, directory.path());
    let commands = [1, 2].map(|cores| {
        let mut tracer = on_cores(cores);
        tracer.arg("report").arg(directory.path());
        tracer
    });
    for (cores, costs) in zip(["one core", "two cores"], race(&commands)) {
        let [cpu, mib, seconds] = costs.map(digits);
        state(
            &format!("time, CPU and peak memory for a day in a `--dir`, on {cores}"),
            &format!("{seconds} s, {cpu} s, {mib} MiB"),
            "",
        );
    }
}

pub fn run() {
    let day = Day {
        host: "bench",
        processes: 500,
        burst: None,
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    day.write(file.path(), 0..INTERVALS);
    let path = file.path().to_str().unwrap();

    let peers = [
        command(&format!("tracer report {path}")),
        duckdb(&totals_query(path, "pid, start_us")),
    ];
    let [own, duck] = race(&peers);
    compare("CPU for `report` on a day", "s", own[0], "DuckDB", duck[0]);
    compare("peak memory for that", "MiB", own[1], "DuckDB", duck[1]);
    one_core_and_two(&day);

    let window = command(&format!("tracer report {path} --since 12:00 --until 12:05"));
    state(
        "CPU for 5 minutes of the day",
        &format!("{:.2} s", cost(&window, Stdio::null())[0]),
        "",
    );

    // Ten days would take 20 GB, so they come through a pipe, and one day does too.
    for days in [1, 10] {
        let (reader, mut writer) = std::io::pipe().unwrap();
        let [seconds, mib, _] = std::thread::scope(|scope| {
            let mut lines = (0..days * INTERVALS).map(|seq| day.dump(seq) + "\n");
            scope.spawn(move || {
                lines
                    .try_for_each(|line| writer.write_all(line.as_bytes()))
                    .unwrap()
            });
            cost(&command("tracer report -"), reader.into())
        });
        let measure = format!("CPU and peak memory for {days} × a day, from a pipe");
        state(
            &measure,
            &format!("{} s, {} MiB", digits(seconds), digits(mib)),
            "",
        );
    }

    let sums = figures()
        .map(|figure| format!(".{figure} += $p.{figure}"))
        .join(" | ");
    let program = format!(
        r#"reduce (inputs | .processes[]) as $p ({{}}; .["\($p.pid) \($p.start_us)"] |= ({sums}))"#
    );
    // jq is slow enough that an hour must do.
    day.write(file.path(), 0..INTERVALS / 24);
    let jq = cost(
        Command::new("jq").args(["-n", &program, path]),
        Stdio::null(),
    );
    let own = cost(&peers[0], Stdio::null());
    compare("CPU for `report` on an hour", "s", own[0], "jq", jq[0]);
}
