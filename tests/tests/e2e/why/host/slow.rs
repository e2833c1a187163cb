//! Real programs' stalls, explained from a directory that `run --slow` filled.

use std::time::Duration;

use tracer_tests::slow::{SlowRun, Stored};
use tracer_tests::terminal::Tmux;
use tracer_tests::tiers::Tiers;

use super::*;

#[test]
fn a_row_lock_three_tiers_down_is_explained_after_every_tier_has_gone() {
    let (_alone, tiers) = (exclusive(), Tiers::start());
    let run = SlowRun::start(&format!("--slow 100ms -p {}", tiers.nginx.pid()));
    let (batch, load) = (tiers.run("/usr/bin/python3 batch.py"), tiers.load(4, ""));
    std::thread::sleep(Duration::from_secs(3));
    let pids = [tiers.nginx.pid(), batch.pid()];
    drop((load, batch, tiers));
    let stored = Stored::of(run.stop());
    let finding = stored.findings("slow_episode")[0];
    assert_eq!([&finding["pid"], &finding["culprits"][0]["pid"]], pids);
    let comms = json!(["nginx", "gunicorn", "postgres", "postgres", "python3"]);
    assert_eq!(column(finding, "/comm"), comms);
    let cause = format!(
        "They were waiting for python3 ({}), which was asleep on a timer in <module> (batch.py:11).",
        pids[1]
    );
    assert!(stored.text.contains(&cause) && stored.text.contains("The chain was nginx"));
}

#[test]
fn workers_behind_an_fsync_are_explained_by_its_function_and_file() {
    let (_alone, scene) = (exclusive(), scene("cc -O0 journal.c -o journal"));
    let disk = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let file = disk.path().canonicalize().unwrap().join("journal.dat");
    let mut journal = start(&scene, &format!("./journal {}", file.display()));
    let run = SlowRun::start(&format!("--slow 15ms -p {}", journal.pid));
    std::thread::sleep(Duration::from_millis(300));
    (0..4).for_each(|_| _ = journal.work());
    drop(journal);
    let stored = Stored::of(run.stop());
    let finding = stored.findings("slow_episode")[0];
    assert_eq!(
        column(finding, "/place"),
        json!(["append", "flush_journal"])
    );
    assert_timing(
        last_step(finding)["on"]["name"] == json!(file),
        "the sync mostly ran",
    );
    assert!(stored.text.contains("It waited on a lock, in append."));
}

#[test]
fn a_rare_slow_request_and_a_deadlock_beside_it_are_in_the_report_and_in_top() {
    let (_alone, scene) = (exclusive(), scene("cc -O0 pool.c -o pool"));
    let mut pool = start(&scene, "./pool 16 1500 1000 300 500 deadlock");
    let run = SlowRun::start(&format!("--slow 100ms --interval 1h -p {}", pool.pid));
    let mut own_ns: Vec<u64> = serde_json::from_value(pool.work()).unwrap();
    own_ns.retain(|&ns| ns > 100_000_000);
    let (directory, pid) = (run.stop(), pool.pid);
    drop(pool);
    let stored = Stored::of(directory);
    assert_eq!(
        column(stored.findings("deadlock")[0], "/place"),
        json!(["transfer", "transfer"])
    );
    assert_timing(stored.count() == 3 && own_ns.len() == 3, stored.count());
    let summary = format!("pool ({pid}) had 3 slow episodes, of up to 20");
    assert_timing(stored.text.contains(&summary), &stored.text);
    assert!(
        stored
            .text
            .contains("They were asleep on a timer in rare_lookup.")
    );

    let top = Tmux::top(&stored.directory.path().display().to_string());
    top.after("", "pool");
    assert!(
        top.after("Enter", "rare_lookup")
            .contains("Deadlock in pool")
    );
}

#[test]
fn a_request_that_computes_is_named_and_a_saturated_server_is_not() {
    let (_alone, tiers) = (exclusive(), Tiers::start());
    let pids = [tiers.nginx.pid(), tiers.postgres.pid()];
    let run = SlowRun::start(&format!("--slow 100ms -p {} --tree {}", pids[0], pids[1]));
    let loads = (tiers.load(32, "static"), tiers.postgres.load());
    std::thread::sleep(Duration::from_secs(2));
    drop(loads);
    tiers
        .postgres
        .query("SELECT count(*) FROM (SELECT generate_series(1, 30000000)) AS rows");
    let stored = Stored::of(run.stop());
    let findings = stored.findings("slow_episode");
    assert_timing(
        findings.len() == 1 && findings[0].rows("times").len() == 1,
        &stored.text,
    );
    assert_in(&stored.report, last_step(findings[0]), "ExecutorRun");
}
