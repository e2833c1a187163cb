//! Cgroups: quotas, the freezer, and groups that come and go.

use rustix::process::Signal;
use tracer_tests::machine::{Cgroup, two_cpus, wait_until};
use tracer_tests::*;

/// Runs a spinner in `member` for some seconds, and compares its throttled time with `limited`'s.
fn throttled_share_of_the_wait(limited: &Cgroup, member: &Cgroup, path: &str) -> f64 {
    limited.write("cpu.max", "20000 100000");
    let mut spinner = Workload::ready(&format!("--cpu {} spin", two_cpus()[1]));
    member.write("cgroup.procs", spinner.pid);
    let mut tracer = Tracer::run(&format!("-G {path} --interval 730ms"));
    spinner.go();
    tracer.skip_dumps(6);
    spinner.signal(Signal::STOP);
    oracle::Usage::at_rest(spinner.pid);
    let dumps = tracer.stop();

    let rows = rows_of(&dumps, spinner.pid);
    let truth_ns = limited.read("cpu.stat", "throttled_usec") * 1000;
    assert_time_near("throttled_ns", total(&rows, "throttled_ns"), truth_ns, 2.0);
    let steady = &rows[1..6];
    assert_time_near(
        "runqueue_ns",
        total(steady, "runqueue_ns"),
        total(steady, "alive_ns") * 8 / 10,
        8.0,
    );
    let share =
        |row: &&serde_json::Value| row.n("throttled_ns") as f64 / row.n("runqueue_ns") as f64;
    steady.iter().map(share).fold(1.0, f64::min)
}

#[test]
#[ignore = "needs a guest"]
fn a_spinner_under_a_quota_waits_throttled_in_every_interval() {
    let cgroup = Cgroup::create("/limited");
    let least = throttled_share_of_the_wait(&cgroup, &cgroup, "/limited");
    assert_timing(least > 0.9, least);
}

#[test]
#[ignore = "needs a guest"]
fn a_parents_quota_counts_and_waiting_for_a_hog_does_not() {
    let parent = Cgroup::create("/parent");
    let child = Cgroup::create("/parent/child");
    let _hog = Workload::start(&format!("--cpu {} spin", two_cpus()[1]));
    let least = throttled_share_of_the_wait(&parent, &child, "parent");
    assert_timing(least < 0.9, least);
}

#[test]
#[ignore = "needs a guest"]
fn a_cgroup_that_is_gone_by_the_dump_keeps_its_time_and_its_path() {
    let tracer = Tracer::run("--by cgroup --interval 1h");
    let own = {
        let _parent = Cgroup::create("/brief");
        let child = Cgroup::create("/brief/job 1.scope");
        let mut worker = Workload::ready("burn 200");
        child.write("cgroup.procs", worker.pid);
        worker.work()
    };
    let dumps = tracer.stop();
    let group = dumps[0]
        .rows("groups")
        .iter()
        .find(|row| row["key"] == "/brief/job 1.scope");
    assert!(group.unwrap().n("cpu_ns") >= own.n("cpu_ns"));
}

#[test]
#[ignore = "needs a guest"]
fn a_frozen_cgroup_is_stopped() {
    let cgroup = Cgroup::create("/frozen");
    let worker = Workload::start("--sleepers 1 spin");
    cgroup.write("cgroup.procs", worker.pid);
    let watch = || Tracer::run("-G /sys/fs/cgroup/frozen/ --interval 300ms");
    let mut from_before = watch();
    cgroup.write("cgroup.freeze", 1);
    wait_until("it is frozen", || {
        cgroup.read("cgroup.events", "frozen") == 1
    });
    let mut from_after = watch();
    for tracer in [&mut from_before, &mut from_after] {
        while tracer.next_dump()["processes"][0]["stopped_ns"] == 0 {}
        tracer.next_dump();
        let dump = tracer.next_dump();
        assert_eq!(
            dump["processes"][0].n("stopped_ns"),
            2 * dump.n("interval_ns")
        );
    }
}
