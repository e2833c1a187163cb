//! `run -e`: counters in every process's row.

use tracer_tests::dump::processes;
use tracer_tests::machine::{Setting, two_cpus};
use tracer_tests::tracer::finished;
use tracer_tests::*;

use super::PAGES;

const FAULTS: &str = "counters.page-faults.value";

#[test]
fn each_of_two_processes_on_one_cpu_gets_its_own_faults_with_few_descriptors() {
    let _alone = exclusive();
    let touch = |pages| {
        Workload::ready(&format!(
            "--sleepers 200 --cpu {} touch {pages}",
            two_cpus()[1]
        ))
    };
    let mut workers = [PAGES, 2 * PAGES].map(touch);
    let tracer = Tracer::run("-e page-faults --interval 50ms --top 10");
    assert!(
        std::fs::read_dir(format!("/proc/{}/fd", tracer.child.id()))
            .unwrap()
            .count()
            < 150
    );
    workers.iter_mut().for_each(Workload::go);
    workers.iter_mut().for_each(|worker| drop(worker.report()));
    let dumps = tracer.stop();
    for (worker, pages) in workers.iter().zip([PAGES, 2 * PAGES]) {
        assert_near(
            "page faults",
            total(&rows_of(&dumps, worker.pid), FAULTS),
            pages,
            1.0,
        );
    }
}

#[test]
fn a_thread_that_never_switches_is_credited_in_each_interval() {
    let _alone = exclusive();
    let spinner = Workload::start(&format!("--cpu {} --nice=-20 spin", two_cpus()[1]));
    let dumps = Tracer::run(&format!(
        "-e cpu-clock -p {} --interval 500ms --count 3",
        spinner.pid
    ))
    .finish();
    for row in rows_of(&dumps, spinner.pid) {
        assert_timing(row.n("counters.cpu-clock.value") > row.n("run_ns") / 2, row);
        assert_time_near_on_host(
            "cpu-clock",
            row.n("counters.cpu-clock.value"),
            row.n("run_ns"),
            2.0,
        );
    }
}

#[test]
fn an_event_that_does_not_open_is_null_with_the_reason_and_the_rest_go_on() {
    let _alone = exclusive();
    let dumps = finished("run -o - -e software/config=999/,page-faults -- true").dumps();
    let row = processes(&dumps).next().unwrap();
    assert!(row["counters"]["software/config=999/"].is_null() && row.n(FAULTS) > 0);
    assert!(dumps[0]["health"]["unavailable"]["software/config=999/"].is_string());
    finished("run -e cylces").assert_refused(2, "cycles");
}

#[test]
#[ignore = "needs a guest"]
fn a_cpus_counters_resume_after_it_has_been_offline() {
    let mut tracer = Tracer::run("-e page-faults --top 5 --interval 300ms");
    drop(Setting::change("/sys/devices/system/cpu/cpu1/online", "0"));
    let mut worker = Workload::ready(&format!("--cpu 1 touch {PAGES}"));
    while tracer.next_dump()["cpus"][1]["offline_ns"] == 0 {}
    while tracer.next_dump()["cpus"][1]["offline_ns"] != 0 {}
    let before = tracer.dumps.len();
    worker.work();
    let dumps = tracer.stop();
    assert_near(
        "page faults",
        total(&rows_of(&dumps[before..], worker.pid), FAULTS),
        PAGES,
        2.0,
    );
}
