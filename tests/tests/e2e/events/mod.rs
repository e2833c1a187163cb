//! `tracer events` and the tracepoint library, on the running kernel.

mod library;

use std::io::BufRead;
use std::process::Command;

use rustix::process::Signal;
use serde_json::Value;
use tracer_tests::machine::{Cgroup, Setting, binary, two_cpus};
use tracer_tests::oracle::Usage;
use tracer_tests::tracer::{Finished, command, finished};
use tracer_tests::*;

/// Traces while `act` runs, and returns the events and the messages.
fn trace(args: &str, act: impl FnOnce(&Tracer)) -> (Vec<Value>, String) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("events.json");
    let mut tracer = Tracer::start(command(&format!("events {args} -o")).arg(&path));
    act(&tracer);
    tracer.signal(Signal::INT);
    let messages = tracer.messages();
    assert!(tracer.child.wait().unwrap().success(), "{messages}");
    let lines = std::fs::read_to_string(path).unwrap();
    (
        lines
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
        messages,
    )
}

#[test]
#[ignore = "needs a guest"]
fn a_ping_pong_has_exactly_the_switches_that_proc_counts() {
    let mut ring = Workload::ready("ring 2 2000");
    ring.work();
    let before = Usage::at_rest(ring.pid);
    let mut truth = Usage::default();
    let (events, messages) = trace(&format!("-p {}", ring.pid), |_| {
        ring.work();
        truth = Usage::at_rest(ring.pid).since(before);
    });
    let departures: Vec<_> = events
        .iter()
        .filter(|event| event["pid"] == ring.pid)
        .collect();
    let preempted = departures
        .iter()
        .filter(|event| {
            event["fields"]["prev_state"]
                .as_str()
                .unwrap()
                .starts_with('R')
        })
        .count();
    println!(
        "{} switches, {preempted} of them preemptions, against {truth:?}",
        departures.len()
    );
    assert_eq!(
        departures.len() as u64,
        truth.voluntary_switches + truth.involuntary_switches,
        "{messages}"
    );
    // An older tracepoint reads the state late, and shows a sleeper that is already being woken as R.
    match machine::is_kernel_before(5, 18) {
        true => assert!(preempted as u64 >= truth.involuntary_switches),
        false => assert_eq!(preempted as u64, truth.involuntary_switches),
    }
    let arrivals = events
        .iter()
        .filter(|event| event["fields"]["next_comm"] == "workload")
        .count();
    assert_eq!(arrivals, departures.len());
}

#[test]
fn switches_stream_in_time_order_across_cpus() {
    let _alone = exclusive();
    let mut rings = two_cpus().map(|cpu| Workload::ready(&format!("--cpu {cpu} ring 2 1000")));
    let (events, _) = trace("--comm ^workload$", |_| {
        rings.iter_mut().for_each(Workload::go);
        rings.iter_mut().for_each(|ring| drop(ring.report()));
    });
    assert!(events.is_sorted_by_key(|event| event.n("time_ns")));
    for (ring, cpu) in rings.iter().zip(two_cpus()) {
        assert!(
            events
                .iter()
                .filter(|event| event["pid"] == ring.pid && event["cpu"] == cpu)
                .count()
                >= 1900
        );
    }
}

#[test]
fn a_command_is_seen_alone_in_the_kernels_own_form_and_keeps_its_status() {
    let _alone = exclusive();
    let finished = Finished::of(command("events -- sh -c").arg("sleep 0.05; exit 3"));
    assert_eq!(finished.code, Some(3));
    let sleep = finished
        .stderr
        .lines()
        .find(|line| line.contains("prev_comm=sleep") && line.contains("prev_state=S"))
        .unwrap();
    let names = sleep
        .split_once("sched:sched_switch: ")
        .unwrap()
        .1
        .split(' ')
        .filter_map(|word| Some(word.split_once('=')?.0));
    assert_eq!(
        names.collect::<Vec<_>>(),
        [
            "prev_comm",
            "prev_pid",
            "prev_prio",
            "prev_state",
            "",
            "next_comm",
            "next_pid",
            "next_prio"
        ]
    );
    // A child has its parent's name until it calls exec, and busybox starts its own commands as `exe`.
    let is_ours = |line: &str| {
        ["sh", "sleep", "tracer", "exe"]
            .iter()
            .any(|name| line.contains(&format!("_comm={name} ")))
    };
    assert!(
        finished.stderr.lines().skip(1).all(is_ours),
        "{}",
        finished.stderr
    );
}

#[test]
fn globs_open_any_tracepoint_and_the_kernel_filters() {
    let _alone = exclusive();
    let events =
        finished("events -e SCHED:sched_process_ex*,kmem:kmalloc -o - --format json -- /bin/true")
            .json_lines();
    let find = |name: &str| &events.iter().find(|event| event["event"] == name).unwrap()["fields"];
    assert_eq!(find("sched:sched_process_exec")["filename"], "/bin/true");
    assert_eq!(find("sched:sched_process_exit")["comm"], "true");
    assert!(["ptr", "call_site"].iter().all(|name| {
        find("kmem:kmalloc")[name]
            .as_str()
            .unwrap()
            .starts_with("0x")
    }));

    let mut ring = Workload::ready("ring 2 100");
    let (events, _) = trace(&format!("--filter prev_pid=={}", ring.pid), |_| {
        drop(ring.work())
    });
    assert!(
        !events.is_empty()
            && events
                .iter()
                .all(|event| event["fields"]["prev_pid"] == ring.pid)
    );
}

#[test]
fn count_and_the_end_of_the_watched_process_each_end_the_stream() {
    let _alone = exclusive();
    let _sleeper = Workload::start("duty 100000");
    assert_eq!(finished("events --count 7").json_lines().len(), 7);
    let watched = Workload::ready("rest");
    let mut tracer = Tracer::start(&mut command(&format!("events -p {}", watched.pid)));
    drop(watched);
    assert!((&mut tracer.stdout).lines().count() > 0);
    assert!(tracer.child.wait().unwrap().success());
}

#[test]
fn mistakes_are_named() {
    let _alone = exclusive();
    finished("events -e sched:sched_swich").assert_refused(1, "did you mean sched:sched_switch?");
    finished("events --filter nonsense==1")
        .assert_refused(1, "whose fields are prev_comm, prev_pid");
    finished("events -p 2147483647").assert_refused(1, "there is no process");
    finished("events -i x --filter a==1").assert_refused(2, "cannot be used with");
    let listed = finished("events --list sched:sched_wak*").stdout;
    assert!(listed.lines().any(|name| name == "sched:sched_waking") && !listed.contains("switch"));
    Finished::of(
        Command::new("unshare")
            .arg("-U")
            .arg(binary("tracer"))
            .arg("events"),
    )
    .assert_refused(1, "root");
}

#[test]
fn tracefs_is_never_left_mounted() {
    let _alone = exclusive();
    let script = r#"umount /sys/kernel/tracing; a=$(cat /proc/mounts); "$0" events -d 0.1 -o /dev/null && [ "$a" = "$(cat /proc/mounts)" ]"#;
    let finished = Finished::of(
        Command::new("unshare")
            .args(["-m", "sh", "-c", script])
            .arg(binary("tracer")),
    );
    assert_eq!(finished.code, Some(0), "{finished:?}");
}

#[test]
fn every_lost_event_is_counted() {
    let _alone = exclusive();
    let mut ring = Workload::ready("ring 2 1000");
    ring.work();
    // The leader writes once in each lap, and once to report.
    let (events, messages) = trace(
        &format!(
            "-m 1 -e syscalls:sys_enter_write --filter common_pid=={}",
            ring.pid
        ),
        |tracer| {
            for _ in 0..2 {
                tracer.signal(Signal::STOP);
                Usage::at_rest(tracer.child.id());
                ring.work();
                tracer.signal(Signal::CONT);
            }
        },
    );
    let lost: usize = messages
        .split_once("lost ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap()
        .parse()
        .unwrap();
    // Births and deaths anywhere on the machine share the buffer, and count as lost too.
    assert!(
        (2002..2200).contains(&(events.len() + lost)),
        "{} + {lost}",
        events.len()
    );
    assert!(lost > 1000);
}

#[test]
fn its_own_output_and_its_reader_cause_no_events() {
    let _alone = exclusive();
    let _sleeper = Workload::start("ring 2 200000");
    let script = r#""$0" events -e 'syscalls:sys_enter_read,syscalls:sys_enter_write' --count 20000 -d 20 | tr a a"#;
    let events = Finished::of(
        Command::new("sh")
            .args(["-c", script])
            .arg(binary("tracer")),
    );
    let reader = events
        .stderr
        .split_once("tr (")
        .unwrap()
        .1
        .split(')')
        .next()
        .unwrap();
    let reader: u32 = reader.parse().unwrap();
    let events = events.json_lines();
    assert!(!events.is_empty());
    assert!(events.iter().all(|event| event["pid"] != reader));

    let mut own_pid = 0;
    let (events, _) = trace("-e syscalls:sys_enter_*poll", |tracer| {
        own_pid = tracer.child.id();
        std::thread::sleep(std::time::Duration::from_millis(200));
    });
    assert!(events.iter().all(|event| event["pid"] != own_pid));
}

#[test]
#[ignore = "needs a guest"]
fn it_says_when_schedstats_are_off_and_works_when_they_are_on() {
    let sleep = "events -e sched:sched_stat_sleep -- sleep 0.1";
    let setting = |value| Setting::change("/proc/sys/kernel/sched_schedstats", value);
    let off = (setting("0"), finished(sleep)).1;
    assert!(
        off.stderr.contains("sysctl kernel.sched_schedstats=1"),
        "{off:?}"
    );
    let on = (setting("1"), finished(sleep)).1;
    assert!(
        on.stderr.contains("comm=sleep") && !on.stderr.contains("sysctl"),
        "{on:?}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn a_cgroup_selects_its_members() {
    let cgroup = Cgroup::create("/watched");
    let mut rings = [(); 2].map(|()| Workload::ready("ring 2 100"));
    cgroup.write("cgroup.procs", rings[0].pid);
    let (events, _) = trace("-G watched -e syscalls:sys_enter_write", |_| {
        rings.iter_mut().for_each(|ring| drop(ring.work()))
    });
    assert_eq!(events.len(), 201);
    assert!(events.iter().all(|event| event["pid"] == rings[0].pid));
}
