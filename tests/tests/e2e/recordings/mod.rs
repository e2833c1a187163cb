//! `perf.data` as a source: `tracer events -i`, `tracer report` and the library.

mod agreement;
mod damage;
mod host;
mod ledger;

use serde_json::Value;
use tracer_tests::dump::STATES;
use tracer_tests::recording::Recording;
use tracer_tests::tools::tracer_on;
use tracer_tests::tracer::Finished;
use tracer_tests::*;

// Values of `prev_state`.
const SLEEPING: u64 = 1;
const UNINTERRUPTIBLE: u64 = 2;
const ZOMBIE: u64 = 0x20;
const PREEMPTED: u64 = 0x100;

/// Runs `tracer ARGS FILE` on a file with these contents.
fn on_bytes(args: &str, bytes: &[u8]) -> Finished {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    tracer_on(args, file.path())
}

/// The one object of a report, in which time is conserved and each null has its reason.
#[track_caller]
fn checked_report(finished: &Finished) -> Value {
    let [report] = <[Value; 1]>::try_from(finished.json_lines()).unwrap();
    for row in report
        .rows("processes")
        .iter()
        .chain(report.rows("threads"))
    {
        let known: Vec<_> = STATES
            .iter()
            .filter_map(|&state| row[state].as_u64())
            .collect();
        assert!(
            known.is_empty() || known.iter().sum::<u64>() == row.n("alive_ns"),
            "{row}"
        );
        for (name, _) in row
            .as_object()
            .unwrap()
            .iter()
            .filter(|(name, value)| name.ends_with("_ns") && value.is_null())
        {
            assert!(
                report["health"]["unavailable"][name].is_string(),
                "{name} has no reason"
            );
        }
    }
    for cpu in report.rows("cpus") {
        assert_eq!(
            cpu.n("busy_ns") + cpu.n("idle_ns") + cpu.n("offline_ns"),
            report.n("interval_ns")
        );
    }
    report
}

#[track_caller]
fn report_of(recording: &Recording) -> Value {
    checked_report(&on_bytes("report -L", &recording.in_file_mode()))
}

#[track_caller]
fn thread(report: &Value, tid: u32) -> &Value {
    report
        .rows("threads")
        .iter()
        .find(|row| row["tid"] == tid)
        .unwrap_or_else(|| panic!("no thread {tid} in {report}"))
}

/// Two tasks that take turns on one CPU, a microsecond each.
fn ping_pong(switches: u64, is_big_endian: bool) -> Recording {
    let mut recording = Recording::of_tracepoints(&["switch", "waking"], is_big_endian);
    for turn in 0..switches {
        let [prev, next] = if turn % 2 == 0 { [10, 11] } else { [11, 10] };
        recording
            .at(SECOND + turn * 1000, 0, prev)
            .switch(PREEMPTED, next);
        if turn % 100 == 99 {
            recording.end_round();
        }
    }
    recording
}
