//! Hardware events. The `arm64-pmu` guest counts instructions exactly, on six counters.

use ::tracer::counter::{Counters, Counts, Unavailable};
use tracer_tests::countable::retire;
use tracer_tests::*;

use super::stat_of;

const INSTRUCTIONS: u64 = 200_000_000;

fn count_loop(events: &str, instructions: u64) -> Counts {
    machine::require_guest();
    let mut counters = Counters::open(events).unwrap();
    counters.start().unwrap();
    retire(instructions);
    counters.stop().unwrap();
    counters.read().unwrap().clone()
}

fn repeated(event: &str, times: usize) -> String {
    vec![event; times].join(",")
}

#[test]
#[ignore = "needs a guest"]
fn the_library_counts_a_known_loop_under_every_kind_of_name() {
    for name in [
        "instructions:u",
        "PERF_COUNT_HW_INSTRUCTIONS:u",
        "r08:u",
        "cpu/event=0x8/u",
        "INST_RETIRED:u",
    ] {
        assert_near(
            name,
            count_loop(name, 2_000_000).value(name).unwrap(),
            2_000_000,
            0.1,
        );
    }
}

#[test]
#[ignore = "needs a guest"]
fn stat_counts_a_known_loop_and_derives_instructions_per_cycle() {
    let stat = |count: u64| {
        stat_of(
            "--no-ledger -e {cycles,instructions}:u",
            &format!("retire {count}"),
        )
    };
    // In this guest, the first count after a multiplexed one of a whole CPU is about 1.4 million too high.
    stat(INSTRUCTIONS);
    let line = stat(INSTRUCTIONS);
    let instructions = line.n("counters.instructions:u.value");
    // The workload takes some 760,000 instructions to start, which a loop of none shows.
    let start = stat(0).n("counters.instructions:u.value");
    assert_near("instructions", instructions - start, INSTRUCTIONS, 0.1);
    let derived = &line["derived"]["instructions:u"];
    let ratio = instructions as f64 / line.n("counters.cycles:u.value") as f64;
    assert_eq!(derived["unit"], "instructions per cycle");
    assert!(
        (derived["value"].as_f64().unwrap() - ratio).abs() < 1e-9,
        "{line}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn more_events_than_counters_are_scaled_and_marked() {
    let counts = count_loop(&repeated("instructions:u", 12), INSTRUCTIONS);
    for count in &counts {
        assert!((0.3..0.7).contains(&count.share()), "{counts}");
        assert_near(count.name(), count.value().unwrap(), INSTRUCTIONS, 2.0);
    }
    let args = format!(
        "stat --no-ledger -e {} -- {} retire {INSTRUCTIONS}",
        repeated("r08", 12),
        workload::path()
    );
    let table = tracer_tests::tracer::finished(&args).stderr;
    assert_eq!(table.matches("scaled from").count(), 12, "{table}");
}

#[test]
#[ignore = "needs a guest"]
fn an_event_that_never_gets_a_counter_is_null() {
    let events = format!("{},r08", repeated("instructions:D", 7));
    let line = stat_of(&format!("--no-ledger -e {events}"), "retire 20000000");
    for starved in ["r08", "instructions:D#7"] {
        assert!(line["counters"][starved].is_null(), "{line}");
        assert_eq!(
            line["health"]["unavailable"][starved],
            "it never got a hardware counter"
        );
    }
    assert!(line.n("counters.instructions:D.value") > 20_000_000);
}

#[test]
#[ignore = "needs a guest"]
fn an_event_too_many_for_its_group_fails_alone() {
    let flags = format!("--no-ledger -e {{{}}}", repeated("r08", 7));
    let line = stat_of(&flags, "retire 20000000");
    assert_eq!(
        line["health"]["unavailable"]["r08#7"],
        "it does not fit in its group"
    );
    assert!(line.n("counters.r08#6.value") > 20_000_000);
}

#[test]
#[ignore = "needs a guest"]
fn an_event_that_opens_and_never_counts_has_no_value() {
    // QEMU has no caches, and so no refills.
    let counts = count_loop("r03", 2_000_000);
    assert_eq!(
        counts.get("r03").unwrap().value(),
        Err(Unavailable::NeverCounted)
    );
}

/// Runs two loops at once under `tracer run -e`, and returns the dumps with the loops' pids.
fn two_loops_under_run(events: &str) -> (Vec<serde_json::Value>, [u32; 2]) {
    machine::require_guest();
    let mut loops = [(); 2].map(|()| Workload::ready(&format!("retire {INSTRUCTIONS}")));
    let tracer = Tracer::run(&format!(
        "-e {events} -p {},{} --interval 130ms",
        loops[0].pid, loops[1].pid
    ));
    loops.iter_mut().for_each(Workload::go);
    loops.iter_mut().for_each(|worker| drop(worker.report()));
    (tracer.stop(), loops.map(|worker| worker.pid))
}

#[test]
#[ignore = "needs a guest"]
fn run_credits_each_of_two_loops_that_share_the_cpu() {
    let (dumps, pids) = two_loops_under_run("cycles,instructions");
    for rows in pids.map(|pid| rows_of(&dumps, pid)) {
        assert!(total(&rows, "involuntary_switches") > 10);
        assert_near(
            "instructions",
            total(&rows, "counters.instructions.value"),
            INSTRUCTIONS,
            2.0,
        );
    }
}

#[test]
#[ignore = "needs a guest"]
fn run_scales_and_marks_multiplexed_counts_and_nulls_one_that_never_counts() {
    let (dumps, pids) = two_loops_under_run(&format!("r03,{}", repeated("instructions", 8)));
    assert!(dumps[0]["health"]["unavailable"]["r03"].is_string());
    let mut rows = rows_of(&dumps, pids[0]);
    assert!(rows.iter().all(|row| row["counters"]["r03"].is_null()));
    rows.retain(|row| row["counters"]["instructions"].is_object());
    let sum = |figure| total(&rows, &format!("counters.instructions.{figure}"));
    assert!(sum("running_ns") < sum("enabled_ns") * 95 / 100);
    assert_near("instructions", sum("value"), INSTRUCTIONS, 30.0);
}
