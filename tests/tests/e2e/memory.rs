//! Bytes, faults and memory stalls, and the figures of the whole machine.

use std::fs;

use serde_json::Value;
use tracer_tests::disk::Disk;
use tracer_tests::machine::{Cgroup, Setting, two_cpus};
use tracer_tests::oracle::{self, keyed_number};
use tracer_tests::why::{last_step, summaries, watch};
use tracer_tests::*;

use crate::reports::findings;

const IO: [&str; 3] = ["read_bytes", "write_bytes", "major_faults"];

fn io_at_rest(pid: u32) -> [u64; 3] {
    oracle::Usage::at_rest(pid);
    let bytes = |key| keyed_number(format!("/proc/{pid}/io"), key);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let major_faults = stat.split(' ').nth(11).unwrap().parse().unwrap();
    [bytes("read_bytes:"), bytes("write_bytes:"), major_faults]
}

fn stalled_ns(file: impl AsRef<std::path::Path>) -> u64 {
    let text = fs::read_to_string(file).unwrap();
    let total = text.lines().next().unwrap().split_once("total=").unwrap().1;
    total.parse::<u64>().unwrap() * 1000
}

#[test]
fn bytes_and_faults_equal_procs_for_an_old_process_and_for_one_that_comes_and_goes() {
    let _alone = exclusive();
    let Some(disk) = Disk::scratch() else { return };
    let job = |name| format!("churn {} 2048", disk.path(name));
    let mut old = Workload::ready(&job("old"));
    old.work();
    let before = io_at_rest(old.pid);
    let tracers = ["20ms", "1h"].map(|interval| Tracer::run(&format!("--interval {interval}")));
    let mut brief = Workload::ready(&job("brief"));
    old.work();
    brief.work();
    let (after, whole) = (io_at_rest(old.pid), io_at_rest(brief.pid));
    // The code of an orderly exit might have to be read from the disk.
    let brief_pid = brief.pid;
    drop(brief);
    assert!(
        whole[0] >= 2 << 20 && whole[1] >= 2 << 20 && whole[2] > 0,
        "{whole:?}"
    );
    for dumps in tracers.map(Tracer::stop) {
        let sums = |pid| IO.map(|figure| total(&rows_of(&dumps, pid), figure));
        assert_eq!(sums(old.pid), [0, 1, 2].map(|at| after[at] - before[at]));
        assert_eq!(sums(brief_pid), whole);
    }
}

#[test]
fn interrupts_steal_and_pressure_lie_between_the_kernels_own_counts() {
    let _alone = exclusive();
    let cpu = two_cpus()[1];
    let has_pressure = fs::read("/proc/pressure/cpu").is_ok();
    let counts = || {
        let pressure_ns = has_pressure.then(|| stalled_ns("/proc/pressure/cpu"));
        [oracle::interrupted_ns(cpu), pressure_ns.unwrap_or(0)]
    };
    let mut busy = [(); 2].map(|()| Workload::ready(&format!("--cpu {cpu} burn 100")));
    let outer_start = counts();
    let tracer = Tracer::run("--interval 50ms");
    let inner_start = counts();
    busy.iter_mut().for_each(Workload::go);
    busy.iter_mut().for_each(|one| drop(one.report()));
    let (inner_end, dumps, outer_end) = (counts(), tracer.stop(), counts());

    let rows = dumps.iter().flat_map(|dump| dump.rows("cpus"));
    let rows: Vec<_> = rows.filter(|row| row["cpu"] == cpu).collect();
    let detours = ["irq_ns", "softirq_ns", "steal_ns"].map(|figure| total(&rows, figure));
    let pressure_ns = has_pressure.then(|| total(&dumps, "pressure.cpu_ns"));
    assert!(pressure_ns != Some(0));
    for (at, ns) in [detours.iter().sum(), pressure_ns.unwrap_or(0)]
        .into_iter()
        .enumerate()
    {
        let bounds = inner_end[at] - inner_start[at]..=outer_end[at] - outer_start[at];
        assert!(bounds.contains(&ns), "{ns} is not in {bounds:?}");
    }
}

/// One pass over the same file under the same limit comes first, and is no thrashing.
#[test]
#[ignore = "needs a guest"]
fn thrashing_is_put_down_to_the_limit_and_reading_a_cold_file_is_not() {
    let Some(disk) = Disk::scratch() else { return };
    let (file, cgroup) = (disk.file("table", 200), Cgroup::create("/short"));
    cgroup.write("memory.max", "64M");
    // The kernel averages a cgroup's pressure over the CPUs that it used.
    let start = |job: String| {
        let worker = Workload::ready(&format!("--cpu {} {job}", two_cpus()[1]));
        cgroup.write("cgroup.procs", worker.pid);
        worker
    };
    let record = |worker: &mut Workload| {
        let pressure_ns = || stalled_ns("/sys/fs/cgroup/short/memory.pressure");
        let (tracer, before_ns) = (Tracer::run(&format!("-p {}", worker.pid)), pressure_ns());
        worker.work();
        let dumps = tracer.stop();
        let stall_ns = total(&rows_of(&dumps, worker.pid), "memory_stall_ns");
        assert_near("memory_stall_ns", stall_ns, pressure_ns() - before_ns, 10.0);
        findings(&dumps)
    };
    let is_memory = |finding: &Value| finding["kind"] == "memory_stall";
    assert!(
        !record(&mut start(format!("scan {file}")))
            .iter()
            .any(is_memory)
    );

    let mut reader = start(format!("roam {file} 4000"));
    // For the first seconds the page cache has nothing to show that the reading is at random.
    machine::wait_until("the kernel sees a working set", || {
        reader.work();
        cgroup.read("memory.stat", "workingset_activate_file") >= 100
    });
    // An emulated CPU takes longer over a fault than the disk does, unless the faults are small and the disk slower.
    let _less = Setting::change("/sys/block/nvme0n1/queue/read_ahead_kb", "32");
    let device = fs::read_to_string("/sys/block/nvme0n1/dev").unwrap();
    cgroup.write("io.max", format!("{} riops=40", device.trim()));
    let found = record(&mut reader);
    let cause = "the limit of 64.0 MiB on cgroup /short was reached";
    assert_eq!(
        found[0]["summary"],
        format!("workload ({}) stalled on memory: {cause}.", reader.pid)
    );
    assert_eq!(found[0].n("memory_shortage.limit_bytes"), 64 << 20);
    assert!(is_memory(&found[0]) && found.iter().all(|it| it["kind"] != "io_stall"));

    let answer = watch(&format!("-p {}", reader.pid), || drop(reader.work()));
    let finding = &answer["findings"][0];
    assert!(is_memory(finding) && summaries(&answer)[0].contains(cause));
    assert_eq!(last_step(finding)["on"]["name"], file);
}
