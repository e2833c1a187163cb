//! `run --blame` names who held the CPU, who ended each sleep, and what kind it was.

use rustix::process::Signal;
use serde_json::Value;
use tracer_tests::machine::{Cgroup, two_cpus};
use tracer_tests::*;

/// The time in a row's list that goes to a pid, a cgroup or a reason.
fn blamed(rows: &[&Value], list: &str, key: &str, who: impl Into<Value>) -> u64 {
    let (who, shares) = (who.into(), rows.iter().flat_map(|row| row.rows(list)));
    shares
        .filter(|share| share[key] == who)
        .map(|share| share.n("ns"))
        .sum()
}

#[test]
fn a_wait_is_divided_between_two_hogs_by_their_weights() {
    let _alone = exclusive();
    // Five steps of nice are a weight of 3.05.
    let spin = |nice: i32| Workload::start(&format!("--cpu {} --nice={nice} spin", two_cpus()[1]));
    let [heavy, light, victim] = [-20, -15, -15].map(spin);
    let dumps = Tracer::run(&format!(
        "--blame -L -p {} --interval 700ms --count 6",
        victim.pid
    ))
    .finish();
    let rows = rows_of(&dumps, victim.pid);
    let [heavy_ns, light_ns] =
        [heavy.pid, light.pid].map(|pid| blamed(&rows, "waited_for", "pid", pid));
    assert_time_near("the heavy hog's share", heavy_ns, 3 * light_ns, 5.0);
    assert_time_near(
        "both hogs' share",
        heavy_ns + light_ns,
        total(&rows, "runqueue_ns"),
        3.0,
    );
    assert_eq!(rows[0]["waited_for"][0]["comm"], "workload");

    let table = tracer::finished(&format!(
        "run --blame -p {} --count 1 --format table",
        victim.pid
    ))
    .stdout;
    let sentence = table
        .lines()
        .find(|line| line.contains(&format!("({}) waited", victim.pid)));
    assert!(
        sentence
            .unwrap()
            .contains(&format!("for workload ({})", heavy.pid)),
        "{table}"
    );
}

#[test]
fn a_timer_is_named_and_not_the_bystander_that_it_interrupted() {
    let _alone = exclusive();
    let cpu = two_cpus()[1];
    let bystander = Workload::start(&format!("--cpu {cpu} spin"));
    let mut sleeper = Workload::ready(&format!("--cpu {cpu} duty 100"));
    let tracer = Tracer::run(&format!("--blame -p {} --interval 1h", sleeper.pid));
    sleeper.work();
    let dumps = tracer.stop();
    let rows = rows_of(&dumps, sleeper.pid);
    assert_eq!(blamed(&rows, "woken_by", "pid", bystander.pid), 0);
    let by_timers_ns = blamed(&rows, "woken_by", "reason", "timer");
    assert!(by_timers_ns >= 400 * MS, "{}", rows[0]);
    assert_time_near(
        "slept_on.timer",
        total(&rows, "slept_on.timer"),
        by_timers_ns,
        1.0,
    );
    assert!(blamed(&rows, "waited_for", "pid", bystander.pid) > 0);
}

#[test]
fn the_process_that_ends_a_sleep_is_named() {
    let _alone = exclusive();
    let mut parent = Workload::ready("vfork 400");
    let tracer = Tracer::run(&format!("--blame --tree {} --interval 1h", parent.pid));
    parent.work();
    let dumps = tracer.stop();
    let child = dump::processes(&dumps)
        .find(|row| row["ppid"] == parent.pid)
        .unwrap();
    let rows = rows_of(&dumps, parent.pid);
    assert!(
        blamed(&rows, "woken_by", "pid", child.n("pid")) >= 300 * MS,
        "{}",
        rows[0]
    );
    assert!(total(&rows, "slept_on.child") >= 300 * MS, "{}", rows[0]);
}

#[test]
fn a_lock_convoy_and_an_idle_reader_differ_even_if_they_never_wake() {
    let _alone = exclusive();
    let process = Workload::ready("--sleepers 2 rest");
    oracle::Usage::at_rest(process.pid);
    let dumps = Tracer::run(&format!(
        "--blame -p {} --count 2 --interval 100ms",
        process.pid
    ))
    .finish();
    for (row, dump) in rows_of(&dumps, process.pid).into_iter().zip(&dumps) {
        assert_eq!(row.n("slept_on.futex"), 2 * dump.n("interval_ns"));
        assert_eq!(row["slept_on"]["read_write"], dump["interval_ns"]);
        assert_eq!(
            blamed(&[row], "woken_by", "reason", "still_asleep"),
            row.n("alive_ns")
        );
    }
}

#[test]
fn a_sleep_that_is_open_at_the_cut_keeps_its_kind_though_the_reader_comes_late() {
    let _alone = exclusive();
    let mut reader = Workload::ready("sleep 1000000");
    oracle::Usage::at_rest(reader.pid);
    let mut tracer = Tracer::run(&format!("--blame -p {} --interval 1s", reader.pid));
    tracer.next_dump();
    tracer.signal(Signal::STOP);
    Workload::ready("sleep 1500").work();
    // It leaves its read for a timer after the cut, and before tracer looks.
    reader.go();
    Workload::ready("sleep 100").work();
    tracer.signal(Signal::CONT);
    let dump = tracer.next_dump();
    assert_timing(
        dump["interval_ns"] == SECOND,
        "tracer was stopped before it had planned the cut",
    );
    assert_eq!(dump["processes"][0]["slept_on"]["read_write"], SECOND);
}

#[test]
#[ignore = "needs a guest"]
fn a_wakeup_from_a_softirq_is_an_interrupt() {
    machine::require_guest();
    let _bystanders = two_cpus().map(|cpu| Workload::start(&format!("--cpu {cpu} spin")));
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let mut reader = std::process::Command::new("nc");
    let mut reader = reader
        .args(["127.0.0.1", &port])
        .stdin(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let peer = listener.accept().unwrap();
    oracle::Usage::at_rest(reader.id());
    let tracer = Tracer::run(&format!("--blame -p {} --interval 1h", reader.id()));
    Workload::ready("sleep 300").work();
    drop(peer);
    Workload::ready("sleep 300").work();
    let dumps = tracer.stop();
    reader.kill().unwrap();
    reader.wait().unwrap();
    let rows = rows_of(&dumps, reader.id());
    // The end of a connection has no sender to name: its descriptor is gone by then.
    let mut waker_ns = blamed(&rows, "woken_by", "reason", "interrupt");
    // Under PREEMPT_RT the thread that closed it may do the softirq's work, and is then rightly named.
    if machine::is_real_time() {
        waker_ns += blamed(&rows, "woken_by", "pid", std::process::id());
    }
    assert!(waker_ns >= 300 * MS, "{}", rows[0]);
    assert!(total(&rows, "slept_on.poll") >= 300 * MS, "{}", rows[0]);
}

#[test]
#[ignore = "needs a guest"]
fn by_cgroup_the_blame_is_between_cgroups_and_a_quota_has_its_own_entry() {
    let cgroups = ["/victim", "/noisy"].map(Cgroup::create);
    cgroups[0].write("cpu.max", "30000 100000");
    let spinners = [(); 2].map(|()| Workload::start(&format!("--cpu {} spin", two_cpus()[1])));
    for (cgroup, spinner) in cgroups.iter().zip(&spinners) {
        cgroup.write("cgroup.procs", spinner.pid);
    }
    let dumps = Tracer::run("--blame --by cgroup -G /victim --count 2").finish();
    let rows: Vec<_> = dumps.iter().map(|dump| &dump["groups"][0]).collect();
    let throttled_ns = blamed(&rows, "waited_for", "reason", "throttled");
    assert!(
        throttled_ns > 200 * MS && throttled_ns == total(&rows, "throttled_ns"),
        "{rows:?}"
    );
    let rest_ns = total(&rows, "runqueue_ns") - throttled_ns;
    assert_time_near(
        "the neighbour's share",
        blamed(&rows, "waited_for", "cgroup", "/noisy"),
        rest_ns,
        25.0,
    );
}

#[test]
#[ignore = "needs a guest"]
fn spinners_under_a_quota_wait_for_one_another_and_not_for_whoever_ran_in_the_throttle() {
    let (cgroup, cpu) = (Cgroup::create("/four"), two_cpus()[1]);
    cgroup.write("cpu.max", "20000 100000");
    let mut spinners = Workload::ready(&format!("--cpu {cpu} spin 4"));
    cgroup.write("cgroup.procs", spinners.pid);
    spinners.go();
    for has_hog in [false, true] {
        // The hog is so light that the spinners hardly ever wait for it.
        let _hog = has_hog.then(|| Workload::start(&format!("--cpu {cpu} --nice=19 spin")));
        let dumps = Tracer::run(&format!("--blame -p {} --count 3", spinners.pid)).finish();
        let rows = rows_of(&dumps, spinners.pid);
        // Whenever one runs, the other three wait for it.
        assert_time_near(
            "the wait for its own threads",
            blamed(&rows, "waited_for", "pid", spinners.pid),
            3 * total(&rows, "run_ns"),
            10.0,
        );
    }
}
