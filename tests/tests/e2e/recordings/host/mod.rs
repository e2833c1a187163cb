//! Recordings that perf makes here, against what perf says of them.

mod agreement;
mod off_cpu;
mod perfetto;
mod public;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tracer_tests::oracle::Usage;
use tracer_tests::tools::{output_of, perf};

use super::*;

/// Runs `perf ARGS` while a ring, a spinner and a sleeper work. They outlive the recording, since
/// `perf sched timehist` gives the last slice of a thread that exits to nobody.
fn record(directory: &Path, args: &str) -> PathBuf {
    let path = directory.join("perf.data");
    let mut mixed = Workload::ready("mixed 300");
    Usage::at_rest(mixed.pid);
    let mut command = perf(args);
    command
        .args(["--no-buildid-cache", "-o"])
        .arg(&path)
        .args(["--", "sh", "-c", "echo; read _"]);
    let mut perf = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    perf.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    mixed.work();
    Usage::at_rest(mixed.pid);
    writeln!(perf.stdin.as_ref().unwrap()).unwrap();
    assert!(perf.wait().unwrap().success());
    path
}

/// Fields as numbers where they are numbers, since perf pads some with zeros.
fn tidy(fields: &str) -> String {
    let words = fields
        .split(' ')
        .filter(|word| *word != "[ns]")
        .map(|word| match word.split_once('=') {
            Some((name, value)) => value
                .parse::<i64>()
                .map_or(word.into(), |number| format!("{name}={number}")),
            None => word.to_owned(),
        });
    words.collect::<Vec<_>>().join(" ")
}

#[test]
fn fields_equal_perf_scripts_event_for_event() {
    let _alone = exclusive();
    for flags in ["sched record", "sched record -z"] {
        let directory = tempfile::tempdir().unwrap();
        let path = record(directory.path(), flags);
        // Without its plugin for sched_switch, perf prints the kernel's own format.
        let theirs = output_of(perf("script --ns -F cpu,time,event,trace -i").arg(&path));
        let ours = tracer_on("events --format table -i", &path).stdout;
        let ours: Vec<_> = ours
            .lines()
            .filter(|line| !line.contains("] LOST "))
            .collect();
        assert_eq!(ours.len(), theirs.lines().count());
        assert!(ours.len() > 1000);
        for (ours, theirs) in ours.iter().zip(theirs.lines()) {
            let [(our_place, our_event), (their_place, their_event)] =
                [ours, theirs].map(|line| line.split_once(" sched:").unwrap());
            let [cpu, time] = their_place.split_whitespace().collect::<Vec<_>>()[..] else {
                panic!("{theirs}")
            };
            assert!(
                our_place
                    .trim_start()
                    .starts_with(&format!("{} {cpu}", time.trim_end_matches(':'))),
                "{ours}\n{theirs}"
            );
            // The kernel prints the parent's fields without their prefix.
            assert_eq!(
                tidy(&our_event.replace("parent_", "")),
                tidy(their_event.trim_end())
            );
        }
        println!("{flags}: {} events are equal", ours.len());
    }
}

#[test]
fn run_times_agree_with_perf_sched_timehist() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = record(directory.path(), "sched record");
    let report = checked_report(&tracer_on("report -L --comm ^workload$", &path));
    let summary = output_of(perf("sched timehist -s -i").arg(&path));
    let row = |line: &str| {
        let (ids, figures) = line.trim().strip_prefix("workload[")?.split_once(']')?;
        let run_ms: f64 = figures.split_whitespace().nth(2)?.parse().ok()?;
        Some((ids.split('/').next()?.parse().ok()?, (run_ms * 1e6) as u64))
    };
    let theirs: BTreeMap<u32, u64> = summary.lines().filter_map(row).collect();
    assert!(theirs.len() >= 5, "{summary}");
    for (tid, run_ns) in theirs {
        let row = thread(&report, tid);
        // Where the kernel dropped a switch, perf credits all the time since the one before.
        let is_whole =
            report.n("health.lost.transitions") == 0 || row.n("run_ns") * 100 >= run_ns * 99;
        assert_time_near(
            "run_ns",
            row.n("run_ns"),
            if is_whole { run_ns } else { row.n("cpu_ns") },
            if is_whole { 1.0 } else { 25.0 },
        );
    }
}

#[test]
fn a_truncated_file_from_this_boot_borrows_the_kernels_formats() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let bytes = std::fs::read(record(directory.path(), "sched record")).unwrap();
    let finished = on_bytes("report", &bytes[..bytes.len() * 3 / 4]);
    assert!(total(checked_report(&finished).rows("cpus"), "switches") > 100);
    assert!(finished.stderr.contains("truncated") && finished.stderr.contains("running kernel"));
}

#[test]
fn counter_values_in_a_sample_do_not_hide_its_fields() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("perf.data");
    output_of(
        perf("record -N -a -e {sched:sched_process_exec,cpu-clock}:S -o")
            .arg(&path)
            .args(["--", "/bin/true"]),
    );
    let events = tracer_on("events -i", &path).json_lines();
    assert!(
        events
            .iter()
            .any(|event| event["fields"]["filename"] == "/bin/true")
    );
}

#[test]
fn each_member_of_a_sampled_group_has_the_samples_that_perf_script_gives() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("perf.data");
    for group in ["{cpu-clock,page-faults}:S", "{page-faults,cpu-clock}:S"] {
        let script = "i=0; while [ $i -lt 20000 ]; do i=$((i+1)); eval v$i=$i; done";
        let mut record = perf(&format!("record -N -e {group} -o"));
        output_of(record.arg(&path).args(["--", "sh", "-c", script]));
        let theirs = output_of(perf("script --ns -F time,period,event -i").arg(&path));
        let ours = tracer_on("events -i", &path).json_lines();
        let line = |event: &Value| {
            let (ns, name) = (event.n("time_ns"), event["event"].as_str().unwrap());
            let period = event.n("fields.period");
            format!("{}.{:09}: {period} {name}:", ns / SECOND, ns % SECOND)
        };
        assert_eq!(
            Vec::from_iter(ours.iter().map(line)),
            Vec::from_iter(theirs.lines().map(one_line))
        );
        let sum = |name: &str| -> u64 {
            let own = ours.iter().filter(|it| line(it).contains(name));
            own.map(|event| event.n("fields.period")).sum()
        };
        assert!(sum("page-faults") > 100 && sum("cpu-clock") > MS);
        let profile = &tracer_on("profile -i", &path).json_lines()[0];
        assert_eq!(total(profile.rows("stacks"), "ns"), sum("cpu-clock"));
    }
}

#[test]
fn a_file_may_be_compressed_whole_and_read_by_anyone() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = ping_pong(5000, false).save(directory.path());
    let plain = tracer_on("events -i", &path).stdout;
    for (program, extension) in [("gzip", "gz"), ("zstd", "zst")] {
        output_of(std::process::Command::new(program).arg("-k").arg(&path));
        // In a user namespace of its own, it has no privilege over the kernel.
        let mut unprivileged = std::process::Command::new("unshare");
        unprivileged
            .arg("-U")
            .arg(machine::binary("tracer"))
            .args(["events", "-i"])
            .env("PATH", "/usr/bin:/bin");
        assert!(output_of(unprivileged.arg(path.with_added_extension(extension))) == plain);
    }
}
