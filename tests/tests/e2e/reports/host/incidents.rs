//! Staged trouble on the running kernel. Only the staged processes are recorded.

use serde_json::Value;
use tracer_tests::background::Background;
use tracer_tests::machine::two_cpus;
use tracer_tests::tools::tracer_on;
use tracer_tests::*;

use super::saved;
use crate::reports::findings;

/// The findings in three seconds of some workloads.
fn stage<const N: usize>(flags: &str, jobs: [&str; N]) -> (Vec<Value>, [u32; N]) {
    let _alone = exclusive();
    let mut workloads = jobs.map(Workload::ready);
    let pids = workloads.each_ref().map(|workload| workload.pid);
    let list = pids.map(|pid| pid.to_string()).join(",");
    let tracer = Tracer::run(&format!(
        "{flags} --interval 500ms --count 6 --tree {} -p {list}",
        pids[0]
    ));
    workloads.iter_mut().for_each(Workload::go);
    (findings(&tracer.finish()), pids)
}

#[test]
fn a_noisy_neighbour_is_named_with_its_victim_with_blame_or_without() {
    let cpu = two_cpus()[1];
    for flags in ["--blame", ""] {
        let jobs = [
            format!("--cpu {cpu} duty 9999"),
            format!("--cpu {cpu} --name 686f67 spin 8"),
        ];
        let (findings, [victim, hog]) = stage(flags, [&jobs[0], &jobs[1]]);
        assert_eq!(findings[0]["kind"], "cpu_contention");
        assert_eq!(
            [&findings[0]["pid"], &findings[0]["culprits"][0]["pid"]],
            [victim, hog]
        );
    }
}

#[test]
fn an_fsync_loop_is_an_io_stall() {
    let file = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (findings, [writer]) = stage(
        "",
        [&format!("--nice=-15 fsync 3000 {}", file.path().display())],
    );
    assert_eq!(findings[0]["kind"], "io_stall");
    assert_eq!(findings[0]["pid"], writer);
}

#[test]
fn a_thread_in_d_is_stuck_with_rows_for_threads_or_without() {
    for flags in ["-L", ""] {
        let (findings, [parent]) = stage(flags, ["--sleepers 2 vfork 3200"]);
        assert_eq!(findings[0]["kind"], "stuck_thread");
        assert_eq!(findings[0]["pid"], parent);
        assert_eq!(findings[0]["tid"] == parent, flags == "-L");
    }
}

#[test]
fn a_loop_of_forks_is_a_storm_from_its_parent() {
    let (findings, [parent]) = stage("", ["forks 300 5000"]);
    assert_eq!(findings[0]["kind"], "process_storm");
    assert_eq!(findings[0]["pid"], parent);
}

#[test]
fn sleep_and_light_work_are_no_finding() {
    let (findings, _) = stage("-L --blame", ["--sleepers 20 sleep 9000", "burn 20"]);
    assert_eq!(findings, [Value::Null; 0]);
}

#[test]
fn a_parent_that_only_waits_points_to_its_tree_live_and_in_a_report() {
    let _alone = exclusive();
    let parent = Background::script(&format!("{} spin; true", workload::path()));
    let hint = format!("use --tree {} to include them", parent.pid());
    let live = tracer::finished(&format!("run --count 1 -p {}", parent.pid()));
    assert!(live.stderr.contains(&hint), "{live:?}");
    let dumps = saved(tracer::finished(&format!("run --count 1 --tree {}", parent.pid())).stdout);
    let report = tracer_on(&format!("report -p {}", parent.pid()), dumps.path());
    assert!(report.stderr.contains(&hint), "{report:?}");
}

#[test]
fn one_interval_is_one_table() {
    let _alone = exclusive();
    for flags in ["--count 1 --interval 50ms", "-d 50ms"] {
        let table = tracer::finished(&format!("run {flags} --format table")).stdout;
        assert_eq!(table.matches("RUNQUEUE").count(), 1, "{table}");
    }
}
