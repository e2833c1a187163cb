//! `tracer stat`, on software events.

use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::Value;
use tracer_tests::machine::{Cgroup, Setting, binary, two_cpus};
use tracer_tests::tracer::{Finished, command, finished};
use tracer_tests::*;

use super::{PAGES, Stat, stat_of};

const FAULTS: &str = "counters.faults.value";

/// The kernel's other account of a process's minor faults.
fn faults_of(pid: u32) -> u64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ")
        .unwrap()
        .1
        .split(' ')
        .nth(7)
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn a_command_is_counted_with_its_descendants_above_its_ledger() {
    let script = format!(
        "{0} touch {PAGES}; {0} touch {PAGES}; exit 0",
        workload::path()
    );
    let line = &Finished::of(command("stat -e faults -o - -- sh -c").arg(script)).json_lines()[0];
    assert_near("page faults", line.n(FAULTS), 2 * PAGES, 2.0);
    assert_eq!(line["ledger"].rows("processes").len(), 3, "{line}");
}

#[test]
fn a_command_keeps_its_streams_and_its_status() {
    let run = Finished::of(command("stat -- sh -c").arg("echo mine; exit 7"));
    assert_eq!((run.code, &*run.stdout), (Some(7), "mine\n"));
    let at = |text| run.stderr.find(text).expect(&run.stderr);
    assert!(at("Tracing") < at("task-clock") && at("task-clock") < at("RUNQUEUE"));
}

#[test]
fn a_process_takes_in_its_new_threads_and_a_thread_does_not() {
    let mut worker = Workload::ready(&format!("--sleepers 2 touch-in-thread {PAGES}"));
    let [process, thread, tree] =
        ["-p", "-t", "--tree"].map(|flag| Stat::start(&format!("-e faults {flag} {}", worker.pid)));
    let before = faults_of(worker.pid);
    worker.work();
    let truth = faults_of(worker.pid) - before;
    worker.exit();
    let process = process.finish();
    match machine::is_kernel_before(5, 13) {
        true => assert_eq!(
            process["health"]["unavailable"]["faults"],
            "counting a process without its children needs Linux 5.13"
        ),
        false => assert_near("the process", process.n(FAULTS), truth, 1.0),
    }
    assert_near("the tree", tree.finish().n(FAULTS), truth, 1.0);
    assert!(thread.finish().n(FAULTS) < 100);
}

#[test]
fn intervals_and_thread_rows_add_up() {
    let mut worker = Workload::ready(&format!("--sleepers 2 --name 1b5b324a29 touch {PAGES}"));
    let mut stat = Stat::start(&format!(
        "-e faults -L --interval 50ms --tree {}",
        worker.pid
    ));
    let mut seen = vec![stat.next()];
    worker.work();
    while total(&seen, FAULTS) < PAGES {
        seen.push(stat.next());
    }
    seen.push(stat.next());
    assert_near("page faults", total(&seen, FAULTS), PAGES, 1.0);
    assert!(
        seen.iter()
            .zip(0..)
            .all(|(line, seq)| line["seq"] == seq && line.rows("threads").len() == 3)
    );
    let rows = seen.iter().flat_map(|line| line.rows("threads"));
    let (main, sleepers): (Vec<&Value>, Vec<_>) = rows.partition(|row| row["tid"] == worker.pid);
    assert_near("the main thread", total(&main, FAULTS), PAGES, 1.0);
    assert!(total(&sleepers, FAULTS) < 50);
    assert_eq!(main[0]["comm"], "\x1b[2J)");
}

#[test]
fn a_new_thread_gets_a_row_that_is_marked_and_inert() {
    // Threads are polled for, and a slow guest must get a look after the new name is taken.
    let job = &format!(
        "--name 1b5b324a sleep {}",
        if is_guest() { 3000 } else { 500 }
    );
    let line = stat_of("--no-ledger -L -e task-clock", job);
    let [row] = line.rows("threads") else {
        panic!("{line}")
    };
    assert!(row["partial"] == true && row["exited"] == true, "{row}");
    let table = finished(&format!(
        "stat -L -e task-clock -- {} {job}",
        workload::path()
    ))
    .stderr;
    assert!(
        table.contains(r"\u{1b}[2J *") && !table.contains('\x1b'),
        "{table}"
    );
}

#[test]
fn a_cpu_counts_for_all_its_time_and_the_machine_for_all_its_cpus() {
    let [cpu, _] = two_cpus();
    let mut worker = Workload::ready(&format!("--cpu {cpu} touch {PAGES}"));
    let [one, all] = [format!("-C {cpu}"), String::new()]
        .map(|flag| Stat::start(&format!("-e faults,cpu-clock {flag}")));
    worker.work();
    Workload::ready("sleep 1000").work();
    let online = std::fs::read_to_string("/proc/cpuinfo")
        .unwrap()
        .lines()
        .filter(|line| line.starts_with("processor"))
        .count();
    for (line, cpus) in [(one.stop(), 1), (all.stop(), online as u64)] {
        assert!(line.n(FAULTS) >= PAGES, "{line}");
        assert_time_near_on_host(
            "cpu-clock",
            line.n("counters.cpu-clock.value"),
            cpus * line.n("interval_ns"),
            1.0,
        );
    }
}

#[test]
fn a_hardware_event_has_a_count_or_a_reason_and_never_zero() {
    let line = stat_of(
        "--no-ledger -e cycles,instructions,r08,cpu/event=0x8/,faults",
        "retire 1000000",
    );
    for (name, count) in line["counters"].as_object().unwrap() {
        let reason = &line["health"]["unavailable"][name];
        println!("{name}: {count} {reason}");
        assert!(
            if count.is_null() {
                reason.is_string()
            } else {
                count.n("value") > 0
            },
            "{line}"
        );
    }
    assert!(line.n(FAULTS) > 0);
}

#[test]
fn every_listed_event_opens() {
    let listed = finished("stat --list faults").json_lines();
    let names: Vec<_> = listed
        .iter()
        .map(|event| event["name"].as_str().unwrap())
        .collect();
    assert!(
        names.contains(&"page-faults") && !names.contains(&"task-clock"),
        "{names:?}"
    );
    let line = stat_of(&format!("--no-ledger -e {}", names.join(",")), "rest");
    assert!(line["counters"]["major-faults"].is_object(), "{line}");
}

#[test]
fn mistakes_are_refused_with_their_cause() {
    for (args, code, words) in [
        ("-e cylces -- true", 2, r#"did you mean "cycles""#),
        ("-e {cs -- true", 2, "never closed"),
        ("-C 3-1", 2, "rising range"),
        ("-C 9999", 1, "no CPU 9999"),
        ("-C 0 -p 1", 2, "not both"),
        ("-p 4194304", 1, "no process 4194304"),
        ("-G /no/such", 1, "no cgroup /no/such"),
        ("--comm ^no-such-name$", 1, "no running process matches"),
        ("--no-ledger -- /no/such", 1, "can't start /no/such"),
    ] {
        finished(&format!("stat {args}")).assert_refused(code, words);
    }
}

#[test]
fn a_tracepoint_without_tracefs_is_refused_with_that_cause() {
    let script = r#"mount -t tmpfs none /sys/kernel; "$0" stat -e sched:sched_switch -- true"#;
    Finished::of(
        Command::new("unshare")
            .args(["-m", "sh", "-c", script])
            .arg(binary("tracer")),
    )
    .assert_refused(2, "needs tracefs");
}

#[test]
#[ignore = "needs a guest"]
fn without_privilege_user_space_is_counted_and_the_rest_has_reasons() {
    let _policy = Setting::change("/proc/sys/kernel/perf_event_paranoid", "2");
    let as_nobody = |args: &str| {
        Finished::of(
            Command::new(binary("tracer"))
                .args(args.split(' '))
                .uid(65534),
        )
    };
    let line = &as_nobody(&format!(
        "stat -o - -e faults,cs -- {} touch {PAGES}",
        workload::path()
    ))
    .json_lines()[0];
    assert_near("page faults", line.n(FAULTS), PAGES, 1.0);
    assert_eq!(line["counters"]["faults"]["user_only"], true);
    assert!(
        line["counters"]["cs"].is_null() && line["ledger"].is_null(),
        "{line}"
    );
    assert!(
        ["cs", "ledger"]
            .iter()
            .all(|name| line["health"]["unavailable"][name].is_string())
    );
    as_nobody("stat -d 1").assert_refused(1, "CAP_PERFMON");
}

#[test]
#[ignore = "needs a guest"]
fn a_cgroup_counts_its_descendants_once_and_nobody_else() {
    let (_outer, inner) = (Cgroup::create("/counted"), Cgroup::create("/counted/inner"));
    let [mut inside, mut outside] = [(); 2].map(|()| Workload::ready(&format!("touch {PAGES}")));
    inner.write("cgroup.procs", inside.pid);
    let stat = Stat::start("-e faults -L -G counted -G /counted/inner");
    inside.work();
    outside.work();
    let line = stat.stop();
    assert_near("the cgroup", line.n(FAULTS), PAGES, 1.0);
    assert_near(
        "its threads",
        total(line.rows("threads"), FAULTS),
        PAGES,
        1.0,
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_goes_offline_keeps_its_counts_and_resumes() {
    let mut stat = Stat::start("-e {cpu-clock,faults} -C 1 --interval 200ms");
    let mut seen = Vec::new();
    let mut skip = |stat: &mut Stat| {
        // The lines that are already waiting don't show that tracer has looked again.
        let now = std::time::Instant::now();
        while now.elapsed().as_millis() < 600 {
            seen.push(stat.next());
        }
        seen.last().unwrap().n("counters.cpu-clock.value")
    };
    for is_long in [true, false] {
        Workload::ready(&format!("--cpu 1 touch {PAGES}")).work();
        let offline = Setting::change("/sys/devices/system/cpu/cpu1/online", "0");
        if is_long {
            assert_eq!(skip(&mut stat), 0);
        }
        drop(offline);
        assert!(skip(&mut stat) > 0);
    }
    Workload::ready(&format!("--cpu 1 touch {PAGES}")).work();
    skip(&mut stat);
    assert_near("page faults", total(&seen, FAULTS), 3 * PAGES, 3.0);
}
