//! Each state gets the time that belongs to it.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tracer_tests::dump::processes;
use tracer_tests::machine::two_cpus;
use tracer_tests::oracle::Usage;
use tracer_tests::*;

fn assert_counts_match(rows: &[&Value], truth: Usage) {
    assert_eq!(total(rows, "voluntary_switches"), truth.voluntary_switches);
    assert_eq!(
        total(rows, "involuntary_switches"),
        truth.involuntary_switches
    );
    assert_eq!(total(rows, "cpu_ns"), truth.cpu_ns);
}

#[test]
fn a_process_that_sleeps_throughout_has_the_whole_of_every_interval() {
    let _alone = exclusive();
    let sleeper = Workload::ready("rest");
    Usage::at_rest(sleeper.pid);
    let dumps = Tracer::run(&format!("-L -p {} --interval 100ms --count 4", sleeper.pid)).finish();
    let mut last_age_ns = None;
    for dump in &dumps {
        assert_eq!(dump["processes"][0]["sleep_ns"], dump["interval_ns"]);
        let thread = &dump["threads"][0];
        assert_eq!(thread["state"], "sleep");
        assert_eq!(thread["state_estimated"], true);
        if let Some(age_ns) = last_age_ns.replace(thread.n("state_ns")) {
            assert_eq!(thread.n("state_ns"), age_ns + dump.n("interval_ns"));
        }
    }
    assert_eq!(
        dumps.len() as u64 + total(&dumps, "health.merged_intervals"),
        4
    );
}

#[test]
fn a_spinner_that_never_switches_is_credited_in_every_interval() {
    let _alone = exclusive();
    let cpu = two_cpus()[1];
    let spinner = Workload::start(&format!("--cpu {cpu} --nice=-20 spin"));
    let before_ns = oracle::interrupted_ns(cpu);
    let dumps = Tracer::run(&format!("-p {} --interval 500ms --count 4", spinner.pid)).finish();
    let interrupted_ns = oracle::interrupted_ns(cpu) - before_ns;
    for dump in &dumps {
        let row = &dump["processes"][0];
        let (run_ns, cpu_ns) = (row.n("run_ns"), row.n("cpu_ns"));
        assert_eq!(
            run_ns + row.n("runqueue_ns") + row.n("unknown_ns"),
            dump.n("interval_ns")
        );
        assert_time_near_on_host("run_ns", run_ns, dump.n("interval_ns"), 2.0);
        // `cpu_ns` leaves out interruptions, and is a tick behind at each end. So is `/proc/stat`.
        let is_near = run_ns.abs_diff(cpu_ns) <= interrupted_ns + 30 * MS;
        assert_timing(is_near || (is_guest() && cpu_ns > 0), row);
    }
}

#[test]
fn a_life_is_as_long_as_its_parents_clock_says() {
    let _alone = exclusive();
    let mut tracer = Tracer::run(&format!(
        "-L --tree {} --interval 100ms",
        std::process::id()
    ));
    let start = Instant::now();
    let mut child = Workload::ready("rest");
    let born_by = start.elapsed();
    tracer.skip_dumps(5);
    let alive_until = start.elapsed();
    child.exit();
    // Its last switch comes just after it can be reaped.
    let has_exited = |row: &Value| row["pid"] == child.pid && row["exited"] == true;
    machine::wait_until("its exit is in a dump", || {
        tracer.next_dump().rows("processes").iter().any(has_exited)
    });
    let dead_by = start.elapsed();
    let alive = Duration::from_nanos(total(&rows_of(&tracer.stop(), child.pid), "alive_ns"));
    assert!(
        (alive_until - born_by..dead_by).contains(&alive),
        "{alive:?}"
    );
}

#[test]
fn slices_that_end_in_a_sleep_match_the_workloads_own_clock() {
    let _alone = exclusive();
    let mut worker = Workload::ready("--nice=-20 duty 150");
    Usage::at_rest(worker.pid);
    let tracer = Tracer::run(&format!("-p {} --interval 300ms", worker.pid));
    let own = worker.work();
    let dumps = tracer.stop();
    let rows = rows_of(&dumps, worker.pid);
    // It also sleeps before it is told to go and after it is done, which its own clock leaves out.
    let resting_ns = total(&rows, "alive_ns") - own.n("work_ns") - own.n("sleep_ns");
    assert_time_near_on_host("run_ns", total(&rows, "run_ns"), own.n("work_ns"), 3.0);
    let sleep_ns = total(&rows, "sleep_ns") - resting_ns;
    assert_time_near_on_host("sleep_ns", sleep_ns, own.n("sleep_ns"), 3.0);
    assert!(total(&rows, "voluntary_switches") >= 150);
}

#[test]
fn idle_time_belongs_to_the_cpus_and_idle_kernel_threads_are_asleep() {
    let _alone = exclusive();
    let dumps = Tracer::run("--interval 200ms --count 3").finish();
    assert!(processes(&dumps).all(|row| row["pid"] != 0));
    assert!(dumps[0].rows("cpus").len() >= 2);

    let is_idle_kernel_thread = |row: &&Value| {
        let stat = std::fs::read(format!("/proc/{}/stat", row["pid"])).unwrap_or_default();
        row["cpu_ns"] == 0
            && row["unknown_ns"] == 0
            && String::from_utf8_lossy(&stat).contains(") I 2 ")
    };
    let idle: Vec<_> = processes(&dumps).filter(is_idle_kernel_thread).collect();
    let asleep = idle
        .iter()
        .filter(|row| row["sleep_ns"] == row["alive_ns"])
        .count();
    // One may have been waiting for work of its own to finish, and have gone idle since.
    assert!(
        asleep > 0 && asleep * 10 >= idle.len() * 9,
        "{asleep} of {}",
        idle.len()
    );
}

#[test]
fn two_spinners_on_one_cpu_each_wait_half_the_time() {
    let _alone = exclusive();
    let spinners =
        [(); 2].map(|()| Workload::start(&format!("--cpu {} --nice=-20 spin", two_cpus()[1])));
    let pause = |spinner: &Workload| {
        spinner.signal(Signal::STOP);
        machine::wait_until("it has stopped", || {
            let status = std::fs::read_to_string(format!("/proc/{}/status", spinner.pid));
            status.unwrap().contains("T (stopped)")
        });
        Usage::at_rest(spinner.pid)
    };
    let before = spinners.each_ref().map(pause);
    let mut tracer = Tracer::run("--interval 500ms");
    spinners
        .iter()
        .for_each(|spinner| spinner.signal(Signal::CONT));
    tracer.skip_dumps(4);
    let after = spinners.each_ref().map(pause);
    let dumps = tracer.stop();

    for (i, spinner) in spinners.iter().enumerate() {
        let (rows, truth) = (rows_of(&dumps, spinner.pid), after[i].since(before[i]));
        assert_counts_match(&rows, truth);
        // An emulated CPU can be paused for milliseconds between the scheduler's clock and the hook's.
        assert_time_near_on_host(
            "runqueue_ns",
            total(&rows, "runqueue_ns"),
            truth.run_delay_ns,
            0.2,
        );
        assert_eq!(total(&rows, "sleep_ns"), 0);
        let steady = &rows[1..4];
        assert_time_near_on_host(
            "run share",
            total(steady, "run_ns"),
            total(steady, "alive_ns") / 2,
            3.0,
        );
        let longest_ns = steady.iter().map(|row| row.n("runqueue_latency.max_ns"));
        assert_unless_delayed(
            total(steady, "runqueue_latency.count") > 10,
            longest_ns.max().unwrap(),
            50 * MS,
            "they hardly took turns",
        );
        assert!(rows[0].n("stopped_ns") > 0);
    }
}

#[test]
fn a_mixed_workload_has_the_kernels_cpu_time_and_switch_counts() {
    let _alone = exclusive();
    let mut worker = Workload::ready("mixed 5000");
    let before = Usage::at_rest(worker.pid);
    let tracer = Tracer::run(&format!("-L -p {}", worker.pid));
    worker.work();
    let truth = Usage::at_rest(worker.pid).since(before);
    let dumps = tracer.stop();
    // This is the pace of the workload by the kernel's count, and no figure of tracer's.
    assert_timing(truth.voluntary_switches > 1000, "the workload hardly ran");
    assert_counts_match(&rows_of(&dumps, worker.pid), truth);
    if is_guest() {
        assert!(dumps.iter().all(|dump| dump["health"]["complete"] == true));
    }
}

#[test]
fn a_thread_that_moves_itself_has_its_migrations_and_no_wild_duration() {
    let _alone = exclusive();
    let [first, second] = two_cpus();
    let mut mover = Workload::ready(&format!("--cpu {first} migrate 1000 {second} {first}"));
    let tracer = Tracer::run(&format!("-p {} --interval 50ms", mover.pid));
    mover.work();
    Usage::at_rest(mover.pid);
    let dumps = tracer.stop();
    let rows = rows_of(&dumps, mover.pid);
    assert_eq!(total(&rows, "migrations"), 1000);
    assert!(
        rows.iter()
            .all(|row| row.n("runqueue_latency.max_ns") < total(&dumps, "interval_ns"))
    );
}

#[test]
fn a_process_is_the_sum_of_its_spinning_and_sleeping_threads() {
    let _alone = exclusive();
    let worker = Workload::start("--sleepers 5 spin 3");
    machine::wait_until("all have started", || {
        oracle::threads(worker.pid).count() == 8
    });
    let dumps = Tracer::run(&format!("-L -p {} --interval 400ms --count 2", worker.pid)).finish();
    let dump = dumps.last().unwrap();
    assert_eq!(dump["processes"][0]["thread_count"], 8);
    let asleep_for = |ns: u64| {
        dump.rows("threads")
            .iter()
            .filter(move |row| row["sleep_ns"] == ns)
    };
    assert_eq!(asleep_for(dump.n("interval_ns")).count(), 5);
    assert_eq!(asleep_for(0).count(), 3);
}

#[test]
fn vfork_is_blocked_and_direct_io_is_iowait() {
    let _alone = exclusive();
    let scratch = is_guest().then_some("/dev/loop0".into());
    let file = (!is_guest())
        .then(|| tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let disk: std::path::PathBuf = scratch
        .or(file.as_ref().map(|file| file.path().into()))
        .unwrap();
    let mut parent = Workload::ready("vfork 1000");
    let mut writer = Workload::ready(&format!("direct-io 500 {}", disk.display()));
    let tracer = Tracer::run("--interval 300ms");
    let (waited, wrote) = (parent.work(), writer.work());
    let dumps = tracer.stop();

    let (parent, writer) = (rows_of(&dumps, parent.pid), rows_of(&dumps, writer.pid));
    assert_time_near_on_host(
        "blocked_ns",
        total(&parent, "blocked_ns"),
        waited.n("ns"),
        0.5,
    );
    assert_eq!(total(&parent, "iowait_ns"), 0);
    assert!(total(&writer, "iowait_ns") > 0);
    assert_time_over(
        "iowait_ns",
        total(&writer, "iowait_ns"),
        total(&writer, "blocked_ns"),
    );
    let writing = [
        "iowait_ns",
        "blocked_ns",
        "run_ns",
        "runqueue_ns",
        "unknown_ns",
    ];
    let writing_ns = writing.map(|state| total(&writer, state)).iter().sum();
    assert_time_near_on_host("iowait_ns and the rest", writing_ns, wrote.n("ns"), 2.0);
}

#[test]
fn a_server_that_waits_in_io_uring_is_asleep_and_not_in_iowait() {
    let _alone = exclusive();
    let mut server = Workload::ready("idle-uring");
    let watch = |pid| Tracer::run(&format!("-p {pid} --interval 200ms"));
    let from_before = watch(server.pid);
    server.go();
    oracle::Usage::at_rest(server.pid);
    for mut tracer in [watch(server.pid), from_before] {
        machine::wait_until("it is at rest", || {
            tracer.next_dump()["processes"][0]["cpu_ns"] == 0
        });
        tracer.skip_dumps(2);
        let dumps = tracer.stop();
        let last = dumps.last().unwrap();
        assert_eq!(last["processes"][0].n("sleep_ns"), last.n("interval_ns"));
    }
}
