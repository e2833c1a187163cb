//! The commands agree on what perf really writes.

use tracer_tests::profile::profile_of;
use tracer_tests::tools::public_recording;

use super::super::agreement::{in_profile, in_report};
use super::*;

#[test]
fn a_profile_adds_to_the_reports_times_only_from_what_that_calls_unknown() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let path = record(directory.path(), "sched record");
    let report = checked_report(&tracer_on("report -L --comm ^workload$", &path));
    let profile = profile_of(&tracer_on("profile -i", &path));
    assert!(report.rows("threads").len() >= 5);
    for row in report.rows("threads") {
        let tid = row.n("tid") as u32;
        let (known, found) = (in_report(&report, tid), in_profile(&profile, tid));
        assert_eq!(found[0], known[0], "run: {row}");
        let added = (found.iter().zip(known)).map(|(ns, known)| ns.checked_sub(known));
        let added_ns: Option<u64> = added.sum();
        assert!(
            added_ns.is_some_and(|ns| ns <= row.n("unknown_ns")),
            "{found:?} {row}"
        );
    }
}

#[test]
fn a_public_recording_has_the_same_run_times_in_report_and_profile() {
    let Some(path) = public_recording("perfview/sched-stat-sleep.perf.data.gz") else {
        return;
    };
    let report = checked_report(&tracer_on("report -L", &path));
    let profile = profile_of(&tracer_on("profile -i", &path));
    assert!(total(report.rows("threads"), "run_ns") > 0);
    for row in report.rows("threads") {
        let [run_ns, ..] = in_profile(&profile, row.n("tid") as u32);
        assert_eq!(run_ns, row.n("run_ns"), "{row}");
    }
}
