//! `tracer profile` gives all of a thread's time, under the right names.

mod deferred;
mod host;

use serde_json::Value;
use tracer_tests::profile::{
    frames, frames_with, longest_sleep, ns_under, profile_of, stop, under,
};
use tracer_tests::tracer::{command, finished};
use tracer_tests::*;

/// Compares each part's share of the three with the truth, in percentage points.
#[track_caller]
fn assert_shares(parts_ns: [u64; 3], truth: [u64; 3], whole_ns: u64) {
    for (ns, true_part) in parts_ns.into_iter().zip(truth) {
        assert!(ns > 0, "a part has no time at all: {parts_ns:?}");
        let share = 100.0 * ns as f64 / whole_ns as f64;
        let true_share = 100.0 * true_part as f64 / truth.iter().sum::<u64>() as f64;
        println!("{share:.2}% against {true_share:.2}%");
        assert_timing(
            (share - true_share).abs() <= 3.0,
            format_args!("{share:.1}% is not {true_share:.1}%"),
        );
    }
}

#[test]
fn a_threads_stacks_add_up_to_its_life_and_have_their_shares() {
    let _alone = exclusive();
    let mut worker = Workload::ready("trio 5");
    let mut tracer = Tracer::start(&mut command(&format!("profile -p {}", worker.pid)));
    let truth = worker.work();
    let profile = stop(&mut tracer);
    assert_eq!(
        total(profile.rows("stacks"), "ns"),
        profile.n("interval_ns")
    );
    assert_eq!(profile["health"]["lost"].get("stacks"), None);

    let parts = ["::heavy", "::light", "::nap"].map(|name| {
        ["run", "runqueue", "sleep"]
            .map(|state| ns_under(&profile, state, name))
            .iter()
            .sum()
    });
    assert_shares(
        parts,
        [0, 1, 2].map(|part| truth[part].as_u64().unwrap()),
        parts.iter().sum(),
    );
    let running = under(&profile, "run", "");
    assert_time_near_on_host(
        "the time for each sample",
        total(&running, "ns") / total(&running, "samples"),
        SECOND / 99,
        5.0,
    );
    for stack in running {
        assert!(
            frames_with(stack, "workload::main") > 0 && frames_with(stack, "[truncated]") == 0,
            "{stack}"
        );
    }
}

#[test]
fn the_state_run_alone_is_a_cpu_profile_at_the_rate_asked_for() {
    let _alone = exclusive();
    let run = |flags| {
        finished(&format!(
            "profile --state run -F 250 -o - {flags} -- {} trio 2",
            workload::path()
        ))
    };
    let profile = profile_of(&run(""));
    let stacks = profile.rows("stacks");
    assert!(
        stacks.iter().all(|stack| stack["state"] == "run") && profile.rows("sleepers").is_empty()
    );
    assert_time_near_on_host(
        "the time for each sample",
        total(stacks, "ns") / total(stacks, "samples"),
        SECOND / 250,
        5.0,
    );

    let table = run("--format table --top 30").stdout;
    let (own, by_total) = table.split_once("By total time").expect(&table);
    assert!(
        own.starts_with("Time on the CPU over ")
            && own.contains(" samples: functions by their own time"),
        "{table}"
    );
    assert!(
        !own.contains("::heavy")
            && by_total.find("::heavy").expect(&table) < by_total.find("::light").expect(&table)
    );
    assert!(
        !by_total.contains("__libc_start") && !table.contains("Off the CPU"),
        "{table}"
    );
}

#[test]
fn a_stack_goes_on_through_a_signal_handler() {
    let _alone = exclusive();
    let profile = profile_of(&finished(&format!(
        "profile -U -o - -- {} handler",
        workload::path()
    )));
    let stack = longest_sleep(&profile);
    let place = |words| {
        stack
            .iter()
            .position(|frame| frame.contains(words))
            .unwrap_or_else(|| panic!("{stack:?}"))
    };
    assert!(
        place("workload::main") < place("stacks::interrupted")
            && place("stacks::interrupted") < place("[signal]")
    );
    assert_eq!(place("[signal]") + 1, place("::handler"));
    assert_eq!(stack[0], "_start");
}

#[test]
fn wrong_flags_are_named() {
    finished("profile -F 0 -d 1").assert_refused(2, "1..=10000");
    finished("profile -F 99 -i x").assert_refused(2, "cannot be used with");
    finished("profile --state busy").assert_refused(2, "the states are run, runqueue");
    finished("offcpu --state run").assert_refused(2, "the states are runqueue");
}
