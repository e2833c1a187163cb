//! Each row belongs to the right process, under the right name.

use std::process::Command;

use tracer_tests::dump::processes;
use tracer_tests::tracer::{Finished, command};
use tracer_tests::*;

/// Quotes, a newline, a screen-clearing escape, a formula, the C1 CSI and invalid UTF-8.
const HOSTILE_NAME: &str = "3d312b31220a1b5b324ac29bff";

#[test]
fn a_child_that_execs_has_the_new_programs_name() {
    let _alone = exclusive();
    let script = format!("{} sleep 50; exit 0", workload::path());
    let dumps = Finished::of(command("run -o - --interval 100 -- sh -c").arg(script)).dumps();
    let named = |name: &str| processes(&dumps).find(|row| row["comm"] == name).unwrap();
    assert_eq!(named("workload")["ppid"], named("sh")["pid"]);
    assert_eq!(processes(&dumps).count(), 2);
    assert!(processes(&dumps).all(|row| row["exited"] == true));
}

#[test]
fn a_process_that_comes_and_goes_between_two_dumps_has_all_its_time() {
    let _alone = exclusive();
    let tracer = Tracer::run("--interval 1000");
    let mut worker = Workload::ready("burn 200");
    let own = worker.work();
    worker.exit();
    // Its last switch comes just after it can be reaped.
    Workload::ready("sleep 50").work();
    let dumps = tracer.stop();
    let [row] = rows_of(&dumps, worker.pid)[..] else {
        panic!("it has several rows");
    };
    assert_eq!(row["exited"], true);
    assert!(own.n("cpu_ns") >= 200 * MS);
    let exit_ns = row.n("cpu_ns").checked_sub(own.n("cpu_ns")).unwrap();
    assert_timing(is_guest() || exit_ns < 5 * MS, row);
}

#[test]
fn a_worker_that_execs_leaves_one_process_under_the_new_name() {
    let _alone = exclusive();
    let mut worker = Workload::ready("--sleepers 2 worker-exec sleep 0.5");
    let mut tracer = Tracer::run(&format!("-L -p {} --interval 200ms", worker.pid));
    tracer.next_dump();
    worker.go();
    let dumps = tracer.finish();
    let rows = rows_of(&dumps, worker.pid);
    assert_eq!(rows.len(), dumps.len());
    assert!(
        rows.iter()
            .all(|row| row["start_us"] == rows[0]["start_us"])
    );
    assert_eq!(rows[0]["comm"], "workload");
    assert_eq!(rows.last().unwrap()["comm"], "sleep");
    assert_eq!(rows.iter().filter(|row| row["exited"] == true).count(), 1);

    let threads = dumps.iter().flat_map(|dump| dump.rows("threads"));
    for thread in threads.clone() {
        let mut last = threads.clone().filter(|row| row["tid"] == thread["tid"]);
        assert_eq!(last.next_back().unwrap()["exited"], true, "{thread}");
    }
    let new: Vec<_> = threads.filter(|row| row["comm"] == "sleep").collect();
    assert_eq!(new.last().unwrap()["tid"], worker.pid);
    assert!(total(&new, "sleep_ns") + total(&new, "unknown_ns") >= 450 * MS);
}

#[test]
fn in_its_own_pid_namespace_tracer_uses_that_namespaces_pids() {
    let _alone = exclusive();
    let tracer = machine::binary("tracer").display().to_string();
    let in_namespace = |flags: &str| {
        let script = format!("sleep 100 & exec {tracer} run --count 1 --interval 100ms {flags}");
        let mut unshare = Command::new("unshare");
        Finished::of(unshare.args(["--pid", "--fork", "sh", "-c", &script])).dumps()
    };
    let dumps = in_namespace("");
    let seen: Vec<_> = processes(&dumps)
        .map(|row| (row.n("pid"), row["comm"].clone()))
        .collect();
    assert_eq!(seen, [(1, "tracer".into()), (2, "sleep".into())]);
    let dumps = in_namespace("-p 2");
    assert_eq!(
        processes(&dumps)
            .map(|row| row.n("ppid"))
            .collect::<Vec<_>>(),
        [1]
    );
}

#[test]
fn a_hostile_name_is_valid_json_and_inert_on_a_terminal() {
    let _alone = exclusive();
    let hostile = Workload::ready(&format!("--name {HOSTILE_NAME} rest"));
    let args = format!("run -L -p {} --count 1 --interval 50ms", hostile.pid);
    let run = tracer::finished(&args);
    assert_eq!(
        run.dumps()[0]["processes"][0]["comm"],
        "=1+1\"\n\x1b[2J\u{9b}\u{fffd}"
    );

    let mut on_terminal = command(&args);
    on_terminal.env("NO_COLOR", "1");
    let table = terminal::output_of(on_terminal, 200);
    assert!(table.contains(r#"=1+1"\n\u{1b}[2J\u{9b}"#), "{table}");
    for text in [table, run.stdout] {
        assert!(
            text.chars().all(|c| c == '\n' || !c.is_control()),
            "{text:?}"
        );
    }
}

#[test]
fn a_rows_cgroup_is_the_one_that_proc_gives() {
    let _alone = exclusive();
    let sleeper = Workload::ready("rest");
    let listed = std::fs::read_to_string(format!("/proc/{}/cgroup", sleeper.pid)).unwrap();
    let hierarchies: Vec<Vec<&str>> = listed
        .lines()
        .map(|line| line.splitn(3, ':').collect())
        .collect();
    let with = |controller| {
        hierarchies
            .iter()
            .find(|h| h[1].split(',').any(|c| c == controller))
    };
    let path = with("cpu").or(with("")).unwrap()[2];
    let dumps = Tracer::run(&format!("-G {path} --count 1 --interval 50ms")).finish();
    assert_eq!(rows_of(&dumps, sleeper.pid)[0]["cgroup"], path);
}
