//! What `--dir` takes on the disk, for a host of containers and services.

use std::hash::{BuildHasher, RandomState};

use tracer_tests::machine::Cgroup;
use tracer_tests::oracle::size_of_files;
use tracer_tests::{Tracer, Workload};

use crate::report::{digits, state};

/// A file's first interval is its largest, so the others' size is the difference between two runs.
const COUNTS: [u64; 2] = [2, 8];

/// Digits that don't compress.
fn hex(digits: usize) -> String {
    let digit = |_| format!("{:x}", RandomState::new().hash_one(()) % 16);
    (0..digits).map(digit).collect()
}

/// 500 processes of which 50 are active, with 100 names, in 40 containers and 40 services.
pub fn bytes_a_day() {
    let _slice = Cgroup::create("/system.slice");
    let cgroup = |at| match at % 2 {
        0 => Cgroup::create(&format!("/system.slice/docker-{}.scope", hex(64))),
        _ => Cgroup::create(&format!("/system.slice/{}.service", hex(12))),
    };
    let cgroups: Vec<_> = (0..80).map(cgroup).collect();
    let letters = || {
        hex(10)
            .bytes()
            .map(|letter| format!("{letter:x}"))
            .collect()
    };
    let names: Vec<String> = (0..100).map(|_| letters()).collect();
    let start = |at: usize| {
        let job = if at.is_multiple_of(10) {
            "serve"
        } else {
            "rest"
        };
        let workload = Workload::ready(&format!(
            "--name {} --sleepers {} {job}",
            names[at / 5],
            at % 3
        ));
        cgroups[at * 80 / 500].write("cgroup.procs", workload.pid);
        workload
    };
    let mut workloads: Vec<_> = (0..500).map(start).collect();
    workloads.iter_mut().step_by(10).for_each(Workload::go);

    let runs = ["--dir", "--skip-idle --dir", "--blame --skip-idle --dir"].map(|flags| {
        let start = |count| {
            let directory = tempfile::tempdir().unwrap();
            let path = directory.path().display();
            let period = format!("--interval 10s --count {count} --rotate 1000d --keep 3000d");
            (
                Tracer::run(&format!("-G /system.slice {period} {flags} {path}")),
                directory,
            )
        };
        (flags, COUNTS.map(start))
    });
    for (flags, runs) in runs {
        let [first, all] = runs.map(|(tracer, it)| (tracer.finish(), size_of_files(it.path())).1);
        let hour = first + (all - first) * (360 - COUNTS[0]) / (COUNTS[1] - COUNTS[0]);
        let mb = (24 * hour) as f64 / 1e6;
        state(
            &format!("a day of `run {flags}`"),
            &format!("{} MB", digits(mb)),
            "",
        );
    }
}
