//! `tracer offcpu` gives whole, named stacks whose times add up.

mod host;

use serde_json::Value;
use tracer_tests::profile::{frames_with, profile_of, stop, under};
use tracer_tests::tracer::{command, finished};
use tracer_tests::*;

fn profile_job(flags: &str, job: &str) -> Value {
    profile_of(&finished(&format!(
        "offcpu -o - {flags} -- {} {job}",
        workload::path()
    )))
}

/// Watches a workload do its job once, and returns its report with the profile.
fn watch(flags: &str, worker: &mut Workload) -> (Value, Value) {
    let mut tracer = Tracer::start(&mut command(&format!("offcpu {flags} -p {}", worker.pid)));
    (worker.work(), stop(&mut tracer))
}

#[test]
fn a_deep_sleep_in_libc_is_whole_and_named_after_its_process_has_gone() {
    let _alone = exclusive();
    let profile = profile_job("", "deep 100 400");
    let [stack] = under(&profile, "sleep", "descend")[..] else {
        panic!("{profile}")
    };
    assert_eq!(
        frames_with(stack, "workload::stacks::descend"),
        101,
        "{stack}"
    );
    assert!(
        frames_with(stack, "workload::main") > 0 && frames_with(stack, "do_nanosleep") == 1,
        "{stack}"
    );
    assert_eq!(
        frames_with(stack, "bpf_") + frames_with(stack, "[truncated]"),
        0,
        "{stack}"
    );
    assert_time_near_on_host("the sleep", stack.n("ns"), 400 * MS, 0.5);
}

#[test]
fn sampling_keeps_the_shares_of_frequent_sleeps_and_misses_no_rare_one() {
    let _alone = exclusive();
    let (own, profile) = watch("", &mut Workload::ready("naps 1500"));
    let [short_ns, longer_ns] = ["short_caller", "longer_caller"].map(|caller| {
        let stacks = ["sleep", "runqueue"].map(|state| under(&profile, state, caller));
        total(&stacks.concat(), "ns")
    });
    let both_ns = own.n("short_ns") + own.n("longer_ns");
    assert_time_near_on_host("both callers", short_ns + longer_ns, both_ns, 2.0);
    // One switch in 24 is sampled on average, which gives this share a standard error of 3.3%.
    assert_time_near_on_host("the longer caller", longer_ns, own.n("longer_ns"), 10.0);
    assert!(short_ns > 0, "{profile}");
    assert!(
        total(&under(&profile, "sleep", "descend"), "ns") >= 199 * MS,
        "{profile}"
    );
}

#[test]
fn a_deadlock_from_before_the_start_shows_each_thread_with_its_futex_and_its_age() {
    let _alone = exclusive();
    let mut stuck = Workload::ready("deadlock");
    let locks = stuck.work();
    let before = oracle::Usage::at_rest(stuck.pid);
    let profile = profile_of(&finished(&format!("offcpu -d 300ms -p {}", stuck.pid)));
    assert_eq!(oracle::Usage::of(stuck.pid), before, "it was disturbed");

    assert_eq!(
        total(profile.rows("stacks"), "ns"),
        3 * profile.n("interval_ns")
    );
    assert_eq!(
        total(&under(&profile, "sleep", "take_both"), "ns"),
        2 * profile.n("interval_ns"),
        "{profile}"
    );
    for lock in locks.as_array().unwrap() {
        let waiter = profile
            .rows("sleepers")
            .iter()
            .find(|sleeper| sleeper["futex"] == *lock)
            .unwrap();
        assert!(
            waiter["state_estimated"] == true && waiter.n("state_ns") > 300 * MS,
            "{waiter}"
        );
    }
    let table = finished(&format!("offcpu -d 100ms --format table -p {}", stuck.pid)).stdout;
    assert!(
        table.contains("take_both") && table.contains(locks[0].as_str().unwrap()),
        "{table}"
    );
}

#[test]
fn a_jit_in_its_own_namespaces_has_named_frames_that_stay_inert() {
    let _alone = exclusive();
    let run = |format| {
        let job = format!("unshare --mount --pid --fork {} jit", workload::path());
        finished(&format!(
            "offcpu -U --min 100ms -o - --format {format} -- {job}"
        ))
    };
    let profile = profile_of(&run("json"));
    let [stack] = under(&profile, "sleep", "generated <&> ;code")[..] else {
        panic!("{profile}")
    };
    assert!(
        frames_with(stack, "workload::main") > 0 && frames_with(stack, "do_nanosleep") == 0,
        "{stack}"
    );
    assert!(run("folded").stdout.contains(";generated <&> :code;"));
    assert!(
        run("svg")
            .stdout
            .contains(">generated &lt;&amp;&gt; ;code<")
    );
}

#[test]
fn a_waker_has_its_own_stack_and_the_filters_hold() {
    let _alone = exclusive();
    let profile = profile_job("-K --wakers --state blocked", "vfork 300");
    assert!(
        profile
            .rows("stacks")
            .iter()
            .all(|stack| stack["state"] == "blocked")
    );
    let stack = &profile["stacks"][0];
    assert!(
        frames_with(stack, "kernel_clone") == 1 && frames_with(stack, "workload") == 0,
        "{stack}"
    );
    assert_eq!(stack["waker"][0], "workload");
    assert!(
        stack.rows("waker").iter().any(|frame| frame == "do_exit"),
        "{stack}"
    );
}
