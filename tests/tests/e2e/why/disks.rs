//! Waits for a disk, and for a lock in the kernel.

use std::fs;

use serde_json::{Value, json};
use tracer_tests::disk::Disk;
use tracer_tests::machine::{Cgroup, Setting, is_kernel_before, is_real_time, skip};
use tracer_tests::tracer::finished;
use tracer_tests::why::{column, last_step, summaries, watch};
use tracer_tests::*;

use super::long_ms;
use crate::reports::findings;

/// The time that the culprits with this value in a field had the disk for, over all paths.
fn blamed_ns(answer: &Value, field: &str, value: Value) -> u64 {
    let steps = answer.rows("paths").iter().map(last_step);
    let steps = steps.filter(|step| step["state"] == "iowait");
    let culprits = steps.flat_map(|step| step.rows("culprits"));
    culprits
        .filter(|it| it[field] == value)
        .map(|it| it.n("ns"))
        .sum()
}

fn watch_once(worker: &mut Workload) -> Value {
    watch(&format!("-p {}", worker.pid), || drop(worker.work()))
}

/// Named fio.
fn flood(disk: &Disk, name: &str, depth: usize) -> Workload {
    Workload::ready(&format!(
        "--name 66696f flood {} {depth}",
        disk.file(name, 16)
    ))
}

#[test]
fn a_fault_on_a_mapped_file_names_the_file_and_its_device_and_so_does_sendfile() {
    let _alone = exclusive();
    let Some(disk) = Disk::scratch() else { return };
    for job in ["scan", "send"] {
        let file = disk.file(job, 8);
        let answer = watch_once(&mut Workload::ready(&format!("{job} {file}")));
        let mut steps = answer.rows("paths").iter().map(last_step);
        let step = steps.find(|step| step["state"] == "iowait").unwrap();
        assert_eq!(
            step["on"],
            json!({"kind": "file", "name": file, "device": disk.name()})
        );
        assert!(
            step.rows("culprits")
                .iter()
                .all(|it| it["pid"] != step["pid"])
        );
    }
}

#[test]
#[ignore = "needs a guest"]
fn slow_commits_name_the_file_the_device_and_who_floods_it() {
    let Some(disk) = Disk::scratch() else { return };
    let (file, mut fio) = (disk.path("journal"), flood(&disk, "junk", 24));
    let mut journal = Workload::ready(&format!("commit {file} 3000"));
    let alone = watch_once(&mut journal);
    assert!(!summaries(&alone).concat().contains("behind"));

    let tracer = Tracer::run("");
    journal.work();
    fio.go();
    journal.work();
    let found = findings(&tracer.stop());
    let guess = format!(
        "workload ({}) stalled on I/O, most likely behind fio ({}).",
        journal.pid, fio.pid
    );
    assert_eq!(
        (&found[0]["summary"], &found[0]["is_guess"]),
        (&json!(guess), &json!(true))
    );

    let answer = watch_once(&mut journal);
    let (finding, step) = (&answer["findings"][0], last_step(&answer["findings"][0]));
    assert_eq!(finding["kind"], "io_stall");
    assert_eq!(
        step["on"],
        json!({"kind": "file", "name": file, "device": disk.name()})
    );
    assert_eq!(step["culprits"][0]["pid"], fio.pid);
    assert!(blamed_ns(&answer, "pid", fio.pid.into()) > answer.n("episode_ns") / 2);

    let journal = Workload::start(&format!("commit {file} 600000"));
    let table = finished(&format!("why -d 2 --format table -p {}", journal.pid)).stdout;
    let words = one_line(&table);
    let cause = format!(
        "waiting for the disk nvme0n1, on {file}, behind fio ({})",
        fio.pid
    );
    assert!(
        words.contains(&cause) && words.contains("shares are a model"),
        "{table}"
    );
}

#[test]
#[ignore = "needs a guest"]
fn two_writers_at_three_to_one_are_blamed_so_with_or_without_a_scheduler() {
    let Some(disk) = Disk::scratch() else { return };
    let mut journal = Workload::ready(&format!("commit {} 5000", disk.path("journal")));
    let mut writers = [flood(&disk, "more", 12), flood(&disk, "less", 4)];
    writers.iter_mut().for_each(Workload::go);
    let written = |writer: &Workload| {
        oracle::keyed_number(format!("/proc/{}/io", writer.pid), "write_bytes:")
    };
    // Where NVMe has several paths, a hidden disk has the queue. Some kernels have no scheduler built in.
    let queues = ["nvme0c0n1", "nvme0n1"].map(|name| format!("/sys/block/{name}/queue/scheduler"));
    let queue = queues
        .iter()
        .find(|path| fs::exists(path).unwrap())
        .unwrap();
    let offered = fs::read_to_string(queue).unwrap();
    for scheduler in ["mq-deadline", "none"]
        .iter()
        .filter(|name| offered.contains(*name))
    {
        fs::write(queue, scheduler).unwrap();
        let before = writers.each_ref().map(written);
        let answer = watch_once(&mut journal);
        let [more, less] = [0, 1].map(|at| written(&writers[at]) - before[at]);
        assert_time_near("the bytes", more, 3 * less, 20.0);
        let [more, less] = writers
            .each_ref()
            .map(|it| blamed_ns(&answer, "pid", it.pid.into()));
        assert_time_near("the blame", more, 3 * less, 20.0);
    }
}

#[test]
#[ignore = "needs a guest"]
fn writeback_is_blamed_on_the_cgroup_that_dirtied_the_pages() {
    let Some(disk) = Disk::scratch() else { return };
    let _soon = ["expire", "writeback"]
        .map(|name| Setting::change(format!("/proc/sys/vm/dirty_{name}_centisecs"), "1"));
    let cgroup = Cgroup::create("/backup");
    let mut journal = Workload::ready(&format!("commit {} 3000", disk.path("journal")));
    let mut backup = Workload::ready(&format!("flood {} 0", disk.path("backup")));
    cgroup.write("cgroup.procs", backup.pid);
    backup.go();
    let answer = watch_once(&mut journal);
    let all_ns = blamed_ns(&answer, "comm", "[writeback]".into());
    let own_ns = blamed_ns(&answer, "cgroup", "/backup".into());
    assert!(
        own_ns > all_ns / 10 * 9 && all_ns > answer.n("episode_ns") / 10,
        "{own_ns} {all_ns}"
    );
}

fn kernel_tells_of_locks() -> bool {
    let tells = !is_kernel_before(5, 19) && !is_real_time();
    if !tells {
        skip("this kernel doesn't tell who has a lock");
    }
    tells
}

#[test]
fn a_chain_goes_through_the_holder_of_a_lock_in_the_kernel_also_while_it_is_held() {
    let _alone = exclusive();
    let Some(disk) = Disk::scratch().filter(|_| kernel_tells_of_locks()) else {
        return;
    };
    let job = |lock, ms, rounds| {
        Workload::ready(&format!("hoard {} {lock} {ms} {rounds}", disk.path(lock)))
    };
    let of_waiter = |answer: &Value| {
        let mut paths = answer.rows("paths").iter();
        let path = paths
            .find(|path| path["steps"][0]["comm"] == "waiter")
            .unwrap();
        assert_eq!(path["steps"][0]["on"]["name"], "kernel lock");
        column(path, "/comm")
    };
    let answer = watch_once(&mut job("rwsem", long_ms(100), 2));
    assert_eq!(of_waiter(&answer), json!(["waiter", "holder", "workload"]));

    let mut stuck = ["mutex", "rwsem"].map(|lock| job(lock, 600_000, 1));
    let answer = watch(&format!("-p {},{}", stuck[0].pid, stuck[1].pid), || {
        stuck.iter_mut().for_each(Workload::go);
        std::thread::sleep(std::time::Duration::from_millis(1000 + long_ms(200)));
    });
    assert_eq!(of_waiter(&answer), json!(["waiter", "holder"]));
    let waiters = answer
        .rows("stuck")
        .iter()
        .filter(|it| it["comm"] == "waiter");
    let owners: Vec<_> = waiters
        .map(|it| (it["owner"]["pid"] == it["pid"], &it["owner"]["comm"]))
        .collect();
    assert_eq!(owners, [(true, &json!("holder")); 2]);
    assert!(answer.rows("deadlocks").is_empty());
}
