//! `why -i`.

use tracer_tests::tools::{output_of, perf, tracer_on};

use super::*;

#[test]
fn a_recording_gives_the_same_chain_and_says_what_it_cannot_tell() {
    let (_alone, directory) = (exclusive(), tempfile::tempdir().unwrap());
    let file = directory.path().join("perf.data");
    let job = format!(
        "for n in 1 2 3 4 5; do echo; sleep 0.3; done | {} --steered --name 66726f6e74 tiers pipe 2 200",
        workload::path()
    );
    let said = output_of(
        perf("sched record -k CLOCK_MONOTONIC -o")
            .arg(&file)
            .args(["--", "sh", "-c", &job]),
    );
    let reports: Vec<Value> = said
        .lines()
        .skip(1)
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();

    let run = tracer_on("why --comm ^front$ -i", &file);
    let answer = answer_of(&run);
    let path = &answer["paths"][0];
    assert_eq!(column(path, "/comm"), json!(["front", "tier2", "tier1"]));
    assert_eq!(column(path, "/end"), json!([null, null, "interrupt"]));
    assert_time_near(
        "the path",
        path.n("ns"),
        total(&reports.iter().collect::<Vec<_>>(), "ns"),
        25.0,
    );
    assert!(answer["slowest"][0]["time"].is_string());
    assert!(
        run.stderr
            .contains("a recording doesn't say what a thread waits for")
    );
    tracer_on("why -p 4194303 -i", &file).assert_refused(1, "no selected thread has an event");
}

#[test]
fn a_recording_without_wakeups_is_refused_with_the_command_to_make_one() {
    if let Some(file) = tools::public_recording("perfview/sched-stat-sleep.perf.data.gz") {
        let run = tracer_on("why --comm . -i", &file);
        run.assert_refused(1, "no sched_waking or sched_wakeup events");
        run.assert_refused(1, "Record with `perf sched record");
    }
}
