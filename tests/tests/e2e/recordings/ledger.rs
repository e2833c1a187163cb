//! Recordings whose every event is chosen, so that each figure is known to the nanosecond.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use tracer_tests::MS;

use super::*;

fn states(row: &Value) -> Value {
    STATES.iter().map(|&state| row[state].clone()).collect()
}

fn life(names: &[&'static str], is_big_endian: bool) -> Recording {
    let mut recording = Recording::of_tracepoints(names, is_big_endian);
    let event = |recording: &mut Recording, name, value| {
        if names.contains(&name) {
            recording.event(name, 20, value);
        }
    };
    recording.at(1000, 0, 0).switch(0, 10);
    event(recording.at(1100, 0, 10).fork(20, 20), "wakeup_new", 0);
    recording.at(1130, 0, 10).switch(SLEEPING, 20);
    event(recording.at(1199, 0, 20), "stat_runtime", 68);
    recording.at(1200, 0, 20).switch(SLEEPING, 0);
    event(recording.at(1500, 0, 0), "waking", 0);
    event(&mut recording, "migrate_task", 0);
    recording
        .at(1510, 1, 0)
        .switch(0, 20)
        .at(1520, 1, 20)
        .switch(UNINTERRUPTIBLE, 0);
    event(recording.at(1600, 1, 0), "waking", 0);
    event(recording.at(1601, 1, 0), "stat_iowait", 80);
    recording
        .at(1605, 1, 0)
        .switch(0, 20)
        .at(1700, 1, 20)
        .switch(UNINTERRUPTIBLE, 0);
    event(recording.at(1707, 1, 0), "waking", 0);
    recording
        .at(1710, 1, 0)
        .switch(0, 20)
        .at(1800, 1, 20)
        .switch(ZOMBIE, 0)
        .at(2000, 0, 0)
        .switch(0, 30);
    recording
}

const ALL: [&str; 6] = [
    "switch",
    "waking",
    "wakeup_new",
    "stat_runtime",
    "migrate_task",
    "stat_iowait",
];

#[test]
fn a_whole_life_has_every_figure_in_either_byte_order_and_mode() {
    for recording in [life(&ALL, false), life(&ALL, true)] {
        for bytes in [recording.in_file_mode(), recording.in_pipe_mode()] {
            let report = checked_report(&on_bytes("report -L", &bytes));
            let row = thread(&report, 20);
            assert_eq!(states(row), json!([265, 48, 300, 7, 80, 0, 0]));
            let counts = [
                "cpu_ns",
                "voluntary_switches",
                "involuntary_switches",
                "migrations",
                "runqueue_latency.max_ns",
            ];
            assert_eq!(counts.map(|name| row.n(name)), [68, 4, 0, 1, 30]);
            assert_eq!(
                (&row["exited"], &row["throttled_ns"]),
                (&json!(true), &Value::Null)
            );
            assert_eq!(
                (report.n("interval_ns"), report["cpus"][1].n("busy_ns")),
                (1000, 195)
            );
            assert_eq!(report["health"]["complete"], true);
        }
    }
}

#[test]
fn what_the_events_cannot_tell_is_null() {
    let without_schedstats = report_of(&life(&ALL[..5], false));
    assert_eq!(
        states(thread(&without_schedstats, 20)),
        json!([265, 48, 300, 87, null, 0, 0])
    );
    let switches_alone = report_of(&life(&ALL[..1], false));
    let row = thread(&switches_alone, 20);
    assert_eq!(states(row), json!([265, null, null, null, null, null, 435]));
    assert!(
        row["cpu_ns"].is_null() && row["migrations"].is_null() && switches_alone["time"].is_null()
    );
}

#[test]
fn a_waking_that_comes_before_its_switch_is_kept_unless_another_follows() {
    let mut recording = Recording::of_tracepoints(&["switch", "waking"], false);
    recording
        .at(1000, 0, 0)
        .switch(0, 20)
        .at(1099, 1, 10)
        .event("waking", 20, 0);
    recording
        .at(1100, 0, 20)
        .switch(SLEEPING, 0)
        .at(1150, 0, 0)
        .switch(0, 20);
    recording
        .at(1199, 1, 10)
        .event("waking", 20, 0)
        .at(1200, 0, 20)
        .switch(SLEEPING, 0);
    recording
        .at(1490, 1, 10)
        .event("waking", 20, 0)
        .at(1500, 0, 0)
        .switch(0, 20);
    assert_eq!(
        states(thread(&report_of(&recording), 20)),
        json!([150, 60, 290, 0, null, 0, 0])
    );
}

#[test]
fn a_missed_switch_is_counted_and_nobody_runs_on_through_it() {
    let mut recording = ping_pong(11, false);
    recording.at(2 * SECOND, 0, 12).switch(SLEEPING, 0);
    let report = report_of(&recording);
    assert_eq!(thread(&report, 11).n("run_ns"), 5000);
    assert!(report.n("health.lost.transitions") > 0);
}

#[test]
fn a_reused_pid_is_another_process_and_a_tree_follows_forks() {
    let mut recording = Recording::of_tracepoints(&["switch"], false);
    recording.at(1000, 0, 0).switch(0, 10);
    for (born_ns, parent, next) in [(2000, 10, 11), (4000, 11, 0)] {
        recording
            .at(born_ns, 0, parent)
            .fork(20, 20)
            .switch(SLEEPING, 20)
            .at(born_ns + 500, 0, 20)
            .switch(ZOMBIE, next);
    }
    let starts = |flags: &str| {
        let report = checked_report(&on_bytes(
            &format!("report {flags}"),
            &recording.in_file_mode(),
        ));
        report
            .rows("processes")
            .iter()
            .filter(|row| row["pid"] == 20)
            .map(|row| (row.n("start_us"), row.n("ppid"), row.n("run_ns")))
            .collect::<Vec<_>>()
    };
    assert_eq!(starts(""), [(2, 10, 500), (4, 11, 500)]);
    assert_eq!(starts("--tree 11"), [(4, 11, 500)]);
}

#[test]
fn a_loss_is_shown_where_it_happened() {
    let mut recording = ping_pong(2, false);
    recording.at(2 * SECOND, 0, 10).lost(7).switch(SLEEPING, 0);
    let table = on_bytes("events --format table -i", &recording.in_file_mode());
    assert_eq!(
        table.stdout.lines().nth(2).unwrap().trim(),
        "2.000000000 [000] LOST 7 events"
    );
    let json = on_bytes("events -i", &recording.in_file_mode());
    assert_eq!(
        json.json_lines()
            .iter()
            .map(|event| event["lost_before"].as_u64())
            .collect::<Vec<_>>(),
        [None, None, Some(7)]
    );
    assert!(json.stderr.contains("lost"));
}

#[test]
fn a_file_without_the_events_is_told_what_to_record() {
    let refused = on_bytes(
        "report",
        &Recording::of_tracepoints(&["waking"], false)
            .end_round()
            .in_file_mode(),
    );
    refused.assert_refused(
        1,
        "It has sched:sched_waking. Record with `perf sched record",
    );
    on_bytes("events -e irq:* -i", &ping_pong(1, false).in_file_mode())
        .assert_refused(1, "perf record -e 'irq:*'");
}

#[test]
fn hostile_names_are_inert() {
    let mut recording = ping_pong(0, false);
    recording
        .at(1, 0, 10)
        .comm("\x1b[2J\n\u{9b}", false)
        .switch(SLEEPING, 0);
    for format in ["table", "json"] {
        let output = on_bytes(
            &format!("events --format {format} -i"),
            &recording.in_file_mode(),
        )
        .stdout;
        assert!(
            output.contains("[2J") && !output.trim_end().contains(char::is_control),
            "{output:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    /// As perf does, it writes each CPU's buffer in turn, and a record may miss one round.
    #[test]
    fn events_come_out_in_time_order(events in prop::collection::vec((0..4u32, any::<bool>()), 1..200)) {
        let mut recording = Recording::of_tracepoints(&["waking"], false);
        let round_of = |index: usize| (index + usize::from(events[index].1 && !index.is_multiple_of(10)) * 9) / 10;
        for round in 0..=events.len() / 10 + 1 {
            for cpu in 0..4 {
                for index in (0..events.len()).filter(|&index| round_of(index) == round && events[index].0 == cpu) {
                    recording.at(1 + index as u64, cpu, 1).event("waking", 2, 0);
                }
            }
            recording.end_round();
        }
        let times: Vec<_> = on_bytes("events -i", &recording.in_pipe_mode()).json_lines().iter().map(|event| event.n("time_ns")).collect();
        prop_assert_eq!(times, Vec::from_iter(1..=events.len() as u64));
    }
}

#[test]
fn wakeups_give_a_profile_the_ledgers_waits() {
    let mut recording = Recording::of_tracepoints(&["switch", "waking"], false);
    recording
        .at(1000, 0, 20)
        .mmap(20, [0x1000, 0x1000, 0], "/gone/app")
        .callchain = vec![0x1010, 0x1020];
    recording
        .switch(SLEEPING, 0)
        .at(1300, 0, 0)
        .event("waking", 20, 0)
        .at(1310, 0, 0)
        .switch(0, 20);
    let folded = &on_bytes("offcpu -i", &recording.in_file_mode()).json_lines()[0];
    let stacks: Value = folded
        .rows("stacks")
        .iter()
        .map(|stack| json!([stack["state"], stack["ns"], stack["frames"]]))
        .collect();
    let frames = ["app+0x20", "app+0x10"];
    assert_eq!(
        stacks,
        json!([["sleep", 300, frames], ["runqueue", 10, frames]])
    );
}

#[test]
fn a_sleep_with_no_wakeup_is_a_wait_for_a_cpu_only_if_one_came_just_before_it() {
    for (waking_ns, state, lost) in [
        (Some(5 * MS - 500), "runqueue", 0),
        (Some(2 * MS), "sleep", 1),
        (None, "sleep", 1),
    ] {
        let mut recording = Recording::of_tracepoints(&["switch", "waking"], false);
        recording.at(MS, 0, 0).switch(0, 20);
        if let Some(waking_ns) = waking_ns {
            recording.at(waking_ns, 1, 0).event("waking", 20, 0);
        }
        recording.at(5 * MS, 0, 20).switch(SLEEPING, 0);
        recording.at(25 * MS, 1, 0).switch(0, 20);
        let run = on_bytes("offcpu -i", &recording.in_file_mode());
        let profile = &run.json_lines()[0];
        let stacks = profile.rows("stacks").iter();
        let waits: Value = stacks.map(|s| json!([s["state"], s["ns"]])).collect();
        assert_eq!(waits, json!([[state, 20 * MS]]), "{waking_ns:?}");
        assert_eq!(profile.n("health.lost.transitions"), lost);
        assert_eq!(
            run.stderr.contains("lacks the wakeup of 1 sleep,"),
            lost == 1,
            "{}",
            run.stderr
        );
    }
}
