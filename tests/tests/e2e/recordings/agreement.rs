//! One file gives a thread the same times in `report`, `profile` and `why`.

use std::path::Path;

use tracer_tests::profile::profile_of;

use super::*;

/// `why` has no state of its own for a recording's waits for I/O.
const SHARED: [&[&str]; 4] = [&["run"], &["runqueue"], &["sleep"], &["blocked", "iowait"]];

pub type Times = [u64; 4];

fn times(ns_in: impl Fn(&str) -> u64) -> Times {
    SHARED.map(|states| states.iter().map(|state| ns_in(state)).sum())
}

pub fn in_report(report: &Value, tid: u32) -> Times {
    let row = thread(report, tid);
    times(|state| row[format!("{state}_ns")].as_u64().unwrap_or(0))
}

pub fn in_profile(profile: &Value, tid: u32) -> Times {
    times(|state| {
        let stacks = profile.rows("stacks").iter();
        let own = stacks.filter(|stack| stack["tid"] == tid && stack["state"] == state);
        own.map(|stack| stack.n("ns")).sum()
    })
}

fn in_why(file: &Path, tid: u32) -> Times {
    let answer = profile_of(&tracer_on(&format!("why -t {tid} --stalled . -i"), file));
    times(|state| {
        let paths = answer.rows("paths").iter();
        let own = paths.filter(|path| path["steps"][0]["state"] == state);
        own.map(|path| path.n("ns")).sum()
    })
}

#[track_caller]
fn assert_every_command_gives(recording: &Recording, tid: u32, expected: Times) {
    let directory = tempfile::tempdir().unwrap();
    let file = recording.save(directory.path());
    let profile = profile_of(&tracer_on("profile -i", &file));
    let found = [
        in_report(&report_of(recording), tid),
        in_profile(&profile, tid),
        in_why(&file, tid),
    ];
    assert_eq!(found, [expected; 3], "report, profile and why");
}

/// Thread 10 makes thread 20, and ends a sleep of it. An interrupt ends its wait in state D.
fn life(names: &[&'static str]) -> Recording {
    let mut recording = Recording::of_tracepoints(names, false);
    let event = |recording: &mut Recording, name, value| {
        if names.contains(&name) {
            recording.event(name, 20, value);
        }
    };
    recording.at(1000, 0, 0).switch(0, 10);
    recording.at(1100, 0, 10).fork(20, 20);
    event(recording.at(1120, 0, 10), "wakeup_new", 0);
    recording.at(1130, 1, 0).switch(0, 20);
    recording.at(1200, 1, 20).switch(SLEEPING, 0);
    event(recording.at(1500, 0, 10), "waking", 0);
    event(recording.at(1506, 1, 0), "stat_sleep", 299);
    event(recording.at(1507, 1, 0), "wakeup", 0);
    recording.at(1510, 1, 0).switch(0, 20);
    recording.at(1520, 1, 20).switch(UNINTERRUPTIBLE, 0);
    event(recording.at(1600, 1, 0), "waking", 0);
    event(recording.at(1601, 1, 0), "stat_iowait", 77);
    event(recording.at(1602, 1, 0), "wakeup", 0);
    recording.at(1605, 1, 0).switch(0, 20);
    recording.at(1700, 1, 20).switch(PREEMPTED, 30);
    recording.at(1800, 1, 30).switch(SLEEPING, 20);
    recording.at(1900, 1, 20).switch(ZOMBIE, 0);
    recording.at(2000, 0, 10).switch(SLEEPING, 0);
    recording
}

#[test]
fn a_sleep_ends_at_the_same_event_in_every_command() {
    for (wakeups, expected) in [
        ("waking", [275, 145, 300, 80]),
        ("wakeup", [275, 136, 307, 82]),
        ("waking wakeup", [275, 136, 307, 82]),
        ("waking stat_sleep stat_iowait", [275, 145, 300, 80]),
        ("wakeup stat_sleep stat_iowait", [275, 138, 306, 81]),
        ("waking wakeup stat_sleep stat_iowait", [275, 138, 306, 81]),
    ] {
        let names = ["switch", "wakeup_new"].into_iter();
        let recording = life(&Vec::from_iter(names.chain(wakeups.split(' '))));
        assert_every_command_gives(&recording, 20, expected);
        assert_every_command_gives(&recording, 10, [1000, 0, 0, 0]);
    }
}

#[test]
fn cpu_time_repairs_a_missed_switch_in_every_command() {
    let mut recording = Recording::of_tracepoints(&["switch", "waking", "stat_runtime"], false);
    recording.at(1000, 0, 20).switch(SLEEPING, 0);
    recording.at(1300, 0, 0).event("waking", 20, 0);
    recording.at(1500, 0, 20).event("stat_runtime", 20, 190);
    recording.at(1600, 0, 20).switch(SLEEPING, 0);
    assert_every_command_gives(&recording, 20, [290, 10, 300, 0]);
}

#[test]
fn why_still_names_a_waker_that_left_its_cpu_before_the_wakeup_arrived() {
    let mut recording = Recording::of_tracepoints(&["switch", "waking", "wakeup"], false);
    recording.at(1000, 1, 20).switch(SLEEPING, 0);
    recording.at(1500, 0, 10).event("waking", 20, 0);
    recording.at(1503, 0, 10).switch(SLEEPING, 0);
    recording.at(1507, 1, 0).event("wakeup", 20, 0);
    recording.at(1510, 1, 0).switch(0, 20);
    let run = on_bytes("why -t 20 --stalled . -i", &recording.in_file_mode());
    let path = &profile_of(&run)["paths"][0];
    let steps = why::column(path, "/comm");
    assert_eq!((path.n("ns"), steps), (503, ["task20", "task10"].into()));
}
