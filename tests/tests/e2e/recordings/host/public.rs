//! Real recordings from other projects, against answers from perf or from a separate parse.

use tracer_tests::tools::public_recording;

use super::*;

fn events_of(name: &str, flags: &str) -> Option<Vec<Value>> {
    Some(tracer_on(&format!("events {flags} -i"), &public_recording(name)?).json_lines())
}

#[test]
fn every_form_of_file_gives_all_its_samples() {
    let _alone = exclusive();
    for (name, samples) in [
        ("autofdo/propeller_sample_1.perfdata1", 3740),
        ("linux-perf-data/sleep.compressed.data", 8),
        ("linux-perf-data/sleep.compressed2.pipe.data", 7),
        ("quipper/perf.data.armv7.perf_3.14-3.8", 700),
        ("quipper/perf.data.branch-4.14", 13),
        ("quipper/perf.data.hybrid_topology", 7),
        ("quipper/perf.data.intel_pt-4.14", 15),
        ("quipper/perf.data.lost_samples-4.4", 191),
        ("quipper/perf.data.piped.header_features_aligned-6.12", 9),
        ("quipper/perf.data.raw_callgraph_branch-3.4", 513),
        ("simpleperf/perf_b.data", 150),
        ("simpleperf/perf_etm.data", 0),
    ] {
        let Some(events) = events_of(name, "") else {
            return;
        };
        assert_eq!(events.len(), samples, "{name}");
        assert!(
            events.is_sorted_by_key(|event| event.n("time_ns")),
            "{name}"
        );
    }
}

#[test]
fn lost_samples_are_reported() {
    let _alone = exclusive();
    let Some(path) = public_recording("quipper/perf.data.lost_samples-4.4") else {
        return;
    };
    let finished = tracer_on("events --format table -i", &path);
    assert_eq!(finished.stdout.matches("LOST 1 event").count(), 2);
    assert!(finished.stderr.contains("lost"));
}

#[test]
fn runtime_alone_gives_each_threads_total_and_the_duration() {
    let _alone = exclusive();
    let Some(path) = public_recording("simpleperf/perf_sched_stat_runtime.data") else {
        return;
    };
    assert_eq!(tracer_on("events -i", &path).json_lines().len(), 2430);
    let report = checked_report(&tracer_on("report -L", &path));
    assert_eq!(total(report.rows("processes"), "cpu_ns"), 4_907_577_446);
    assert_eq!((report.n("interval_ns") + 50_000) / 100_000, 38_818);
    let busy = thread(&report, 8615);
    assert_eq!(
        (busy["comm"].as_str(), busy.n("cpu_ns")),
        (Some("BusyThread"), 3_846_048_370)
    );
    assert!(busy["run_ns"].is_null());
    let table = tracer_on("report --by thread --format table", &path).stdout;
    let line = table
        .lines()
        .find(|line| line.contains("BusyThread"))
        .unwrap();
    assert!(
        table.contains("3.88 s") && line.contains("3.85 s") && line.contains("991 ms"),
        "{table}"
    );
}

#[test]
fn a_recording_of_one_task_has_its_switches_and_no_run_time() {
    let _alone = exclusive();
    let name = "simpleperf/perf_with_tracepoint_event.data";
    let Some(switches) = events_of(name, "-e sched_switch") else {
        return;
    };
    assert_eq!(switches.len(), 31);
    let report = checked_report(&tracer_on("report", &public_recording(name).unwrap()));
    let [row] = report.rows("processes") else {
        panic!("{report}")
    };
    assert_eq!(
        row.n("voluntary_switches") + row.n("involuntary_switches"),
        31
    );
    assert!(row["run_ns"].is_null());
}

#[test]
fn a_gzipped_file_has_its_switches_and_sleeps() {
    let _alone = exclusive();
    let name = "perfview/sched-stat-sleep.perf.data.gz";
    let Some(sleeps) = events_of(name, "-e sched:sched_stat_sleep") else {
        return;
    };
    assert_eq!(
        (sleeps.len(), total(&sleeps, "fields.delay")),
        (198, 1_364_712_029_079)
    );
    assert_eq!(events_of(name, "-e sched:sched_switch").unwrap().len(), 404);
}

#[test]
fn pipe_mode_has_its_tracepoints() {
    let _alone = exclusive();
    let Some(switches) = events_of("linuxtracepoints/pipe.data", "-e sched:*") else {
        return;
    };
    assert_eq!(switches.len(), 297);
    assert_eq!(
        (switches[0].n("time_ns"), switches[0].n("cpu")),
        (12_799_302_372_576, 0)
    );
    let fields = [
        "prev_comm",
        "prev_pid",
        "prev_state",
        "next_comm",
        "next_pid",
    ]
    .map(|name| &switches[0]["fields"][name]);
    assert_eq!(
        serde_json::json!(fields),
        serde_json::json!(["perf", 2388, "D", "migration/0", 17])
    );
}

#[test]
fn sleeps_are_joined_to_their_stacks_as_perf_inject_does() {
    let Some(path) = public_recording("perfview/sched-stat-sleep.perf.data.gz") else {
        return;
    };
    let profile = &tracer_on("offcpu -i", &path).json_lines()[0];
    let has_none = |stack: &&Value| {
        stack["frames"][0]
            .as_str()
            .unwrap()
            .starts_with("[no stack")
    };
    let (without, with): (Vec<_>, Vec<_>) = profile.rows("stacks").iter().partition(has_none);
    assert_eq!(
        (total(&with, "count"), total(&with, "ns")),
        (177, 211_296_718_524)
    );
    assert_eq!(
        (
            total(&without, "count"),
            total(profile.rows("stacks"), "ns")
        ),
        (21, 1_364_712_029_079)
    );
}
