//! What must hold in every dump. The harness asserts it on each one that it reads.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::dump::{Row, STATES, total};

/// `earlier` are the run's dumps before this one.
pub fn check(dump: &Value, earlier: &[Value]) {
    let previous = earlier.last();
    assert_eq!(dump["schema"], 1);
    assert_eq!(dump.n("seq"), previous.map_or(0, |dump| dump.n("seq") + 1));
    time_is_conserved(dump);
    lives_fit_the_interval(dump, previous);
    unknown_time_has_a_counted_loss(dump, earlier);
    processes_are_the_sums_of_their_threads(dump);
    cpus_hold_the_run_time(dump);
    crate::slow::check(dump);
    let is_complete = dump["health"]["lost"]
        .as_object()
        .unwrap()
        .values()
        .all(|n| n == 0);
    assert_eq!(dump["health"]["complete"], is_complete);
    for (name, count) in dump["self"]["counters"].as_object().unwrap() {
        assert!(!count.is_null() || dump["health"]["unavailable"][name].is_string());
    }
    if let Some(previous) = previous {
        assert_eq!(dump["run_id"], previous["run_id"]);
        no_process_vanishes(dump, previous);
    }
}

fn every_row(dump: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["processes", "threads", "groups"].into_iter();
    lists.flat_map(|key| dump.rows(key))
}

/// `alive_ns` is the sum of the states by definition. This sets it against facts that the states play no part in.
fn lives_fit_the_interval(dump: &Value, previous: Option<&Value>) {
    let interval_ns = dump.n("interval_ns");
    for row in dump.rows("processes").iter().chain(dump.rows("groups")) {
        let (alive_ns, threads) = (row.n("alive_ns"), row.n("thread_count"));
        assert!(alive_ns <= interval_ns * threads, "{row}");
        if threads == 1 && row["threads_started"] == 0 && row["exited"] == false {
            let is_part = dump["selection"]["tids"].is_array();
            assert!(alive_ns == interval_ns || is_part, "{row}");
        }
    }

    let key = |row: &Value| (row.n("tid"), row.n("start_us"));
    let before = previous.map_or(&[][..], |dump| dump.rows("threads"));
    let before: HashSet<_> = before.iter().map(key).collect();
    for thread in dump.rows("threads") {
        // The state of a thread that has exited is as old as its death.
        let dead_ns = match thread["exited"] == true {
            true => thread.n("state_ns"),
            false => 0,
        };
        let spanned_ns = thread.n("alive_ns") + dead_ns;
        assert!(spanned_ns <= interval_ns, "{thread}");
        // A worker that calls exec leaves its old tid a last row with no time.
        if before.contains(&key(thread)) && spanned_ns > 0 {
            assert_eq!(spanned_ns, interval_ns, "{thread}");
        }
    }
}

/// A thread that lost an event has unknown time until its next one, which can be many dumps later.
fn unknown_time_has_a_counted_loss(dump: &Value, earlier: &[Value]) {
    if let Some(row) = every_row(dump).find(|row| row["unknown_ns"] != 0) {
        let has_loss = |dump: &Value| dump["health"]["complete"] == false;
        assert!(has_loss(dump) || earlier.iter().any(has_loss), "{row}");
    }
}

fn time_is_conserved(dump: &Value) {
    for row in every_row(dump) {
        let alive_ns = row.n("alive_ns");
        assert_eq!(
            STATES.map(|state| row.n(state)).iter().sum::<u64>(),
            alive_ns,
            "{row}"
        );
        match row["throttled_ns"].as_u64() {
            Some(ns) => assert!(ns <= row.n("runqueue_ns"), "{row}"),
            None => assert!(dump["health"]["unavailable"]["throttled_ns"].is_string()),
        }

        match row["memory_stall_ns"].as_u64() {
            Some(ns) => assert!(ns <= alive_ns, "{row}"),
            // The oldest stored sample has no such figure.
            None if row.get("memory_stall_ns").is_none() => {}
            None => assert!(dump["health"]["unavailable"]["memory_stall_ns"].is_string()),
        }

        if let Some(kinds) = row["slept_on"].as_object() {
            let slept_ns = row.n("sleep_ns") + row.n("blocked_ns") + row.n("iowait_ns");
            assert_eq!(
                total(row.rows("waited_for"), "ns"),
                row.n("runqueue_ns"),
                "{row}"
            );
            assert_eq!(total(row.rows("woken_by"), "ns"), slept_ns, "{row}");
            assert_eq!(
                kinds.values().flat_map(Value::as_u64).sum::<u64>(),
                slept_ns,
                "{row}"
            );
        }
        for (name, count) in row["counters"].as_object().into_iter().flatten() {
            assert!(!count.is_null() || dump["health"]["unavailable"][name].is_string());
        }

        let latency = &row["runqueue_latency"];
        let number = |bucket: &Value, at: usize| bucket[at].as_u64().unwrap();
        let buckets = latency.rows("buckets");
        assert_eq!(
            buckets.iter().map(|b| number(b, 1)).sum::<u64>(),
            latency.n("count")
        );
        let bound_ns = buckets.last().map_or(1, |bucket| number(bucket, 0));
        let floor_ns = if bound_ns > 1024 { bound_ns / 2 } else { 0 };
        assert!((floor_ns..bound_ns).contains(&latency.n("max_ns")), "{row}");
    }
}

fn processes_are_the_sums_of_their_threads(dump: &Value) {
    let is_cut = dump["selection"]["top"].is_number()
        || dump["selection"]["skip_idle"] == true
        || dump["health"]["lost"]["exits"] != 0;
    if !dump["threads"].is_array() || is_cut {
        return;
    }
    let mut by_pid: HashMap<u64, [Vec<&Value>; 2]> = HashMap::new();
    for (side, key) in ["processes", "threads"].iter().enumerate() {
        for row in dump.rows(key) {
            by_pid.entry(row.n("pid")).or_default()[side].push(row);
        }
    }
    for [processes, threads] in by_pid.values().filter(|rows| !rows[0].is_empty()) {
        assert_eq!(total(processes, "thread_count"), threads.len() as u64);
        for figure in
            STATES
                .iter()
                .chain(&["cpu_ns", "voluntary_switches", "migrations", "major_faults"])
        {
            assert_eq!(total(processes, figure), total(threads, figure), "{figure}");
        }
    }
}

fn cpus_hold_the_run_time(dump: &Value) {
    let cpus = dump.rows("cpus");
    for cpu in cpus {
        let sum_ns = cpu.n("busy_ns") + cpu.n("idle_ns") + cpu.n("offline_ns");
        assert_eq!(sum_ns, dump.n("interval_ns"), "{cpu}");
    }
    let run_ns = total(dump.rows("processes"), "run_ns");
    assert!(run_ns <= dump.n("interval_ns") * cpus.len() as u64);
}

fn no_process_vanishes(dump: &Value, previous: &Value) {
    let narrows = |flag: &&str| !dump["selection"][flag].is_null();
    if ["top", "comm", "cgroups", "tids", "skip_idle"]
        .iter()
        .any(narrows)
        || dump["health"]["lost"]["exits"] != 0
    {
        return;
    }
    let key = |row: &Value| (row.n("pid"), row.n("start_us"));
    let present: HashSet<_> = dump.rows("processes").iter().map(key).collect();
    assert_eq!(
        present.len(),
        dump.rows("processes").len(),
        "a process has two rows"
    );
    for row in previous.rows("processes") {
        let is_present = present.contains(&key(row));
        // A process can seem to end while its last thread has no slot.
        let is_sure = previous["health"]["lost"]["threads"] == 0;
        assert!(row["exited"] == !is_present || !is_sure, "{row}");
    }
}
