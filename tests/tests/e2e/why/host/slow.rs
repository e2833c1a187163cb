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
    assert_eq!(column(&unqueued(finding), "/comm"), comms);
    let cause = format!(
        "waiting for python3 ({}), which was asleep on a timer in <module> (batch.py:11).",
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
    // The longest path is the one that is told, and a part of an fsync is work on a CPU.
    let paths = stored
        .report
        .rows("slow")
        .iter()
        .flat_map(|it| it.rows("paths"));
    let (on_cpu, off_cpu): (Vec<_>, Vec<_>) =
        paths.partition(|it| matches!(last_step(it)["state"].as_str(), Some("run" | "runqueue")));
    assert_unless_delayed(
        last_step(finding)["on"]["name"] == json!(file),
        total(&on_cpu, "ns"),
        total(&off_cpu, "ns") / 4,
        finding,
    );
    assert!(stored.text.contains("The wait was on a lock, in append"));
}

#[test]
fn a_rare_slow_request_and_a_deadlock_beside_it_are_in_the_report_and_in_top() {
    let (_alone, scene) = (exclusive(), scene("cc -O0 pool.c -o pool"));
    let mut pool = start(&scene, "./pool 16 1500 1000 300 500 deadlock");
    let run = SlowRun::start(&format!("--slow 100ms --interval 1h -p {}", pool.pid));
    let mut own_ns: Vec<u64> = serde_json::from_value(pool.work()).unwrap();
    own_ns.sort_unstable_by(|a, b| b.cmp(a));
    let (directory, pid) = (run.stop(), pool.pid);
    drop(pool);
    let stored = Stored::of(directory);
    assert_eq!(
        column(stored.findings("deadlock")[0], "/place"),
        json!(["transfer", "transfer"])
    );
    // By the pool's own clock, three requests are slow. A fourth that comes near the threshold was held up.
    assert_unless_delayed(stored.count() == 3, own_ns[3], 50 * MS, &stored.text);
    let summary = format!("pool ({pid}) had 3 slow episodes, of up to ");
    let longest = stored.text.split_once(&summary).expect(&stored.text).1;
    assert_timing(longest.starts_with("20"), longest);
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
fn a_java_pools_slow_request_is_explained_by_its_method_and_line() {
    let (_alone, scene) = (exclusive(), scene("javac Pool.java"));
    let mut pool = start(&scene, "java -cp . Pool");
    let run = SlowRun::start(&format!("--slow 60ms -p {}", pool.pid));
    (0..2).for_each(|_| _ = pool.work());
    drop(pool);
    let stored = Stored::of(run.stop());
    let cause = "asleep on a timer in Pool.handle (Pool.java:10)";
    assert!(stored.text.contains(cause), "{}", stored.text);
}

#[test]
fn a_request_that_computes_in_javascript_is_explained_by_its_function_and_line() {
    let (_alone, scene) = (exclusive(), scene("true"));
    let mut server = start(&scene, "node loop.js");
    let run = SlowRun::start(&format!("--slow 60ms -p {}", server.pid));
    server.work();
    drop(server);
    let stored = Stored::of(run.stop());
    // On a busy machine, a request's longest part may be its wait for a CPU.
    assert_timing(
        stored.text.contains("in rankProducts (loop.js:6)"),
        &stored.text,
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
    // The query is the longest. A busy machine can hold a request up, but not for most of the load's two seconds.
    let episodes = stored.report.rows("slow").iter();
    let next = episodes.filter(|it| it["background"] != true).nth(1);
    let next_ns = next.map_or(0, |it| it.n("ns"));
    assert!(next_ns < SECOND, "{}", stored.text);
    let is_alone = findings.len() == 1 && findings[0].rows("times").len() == 1;
    assert_unless_delayed(is_alone, next_ns, 0, &stored.text);
    assert_in(&stored.report, last_step(findings[0]), "ExecutorRun");
}
