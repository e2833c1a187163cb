//! `tracer report`, `diff` and `top` on dumps.

mod host;

use std::path::Path;

use serde_json::Value;
use tracer_tests::machine::{Cgroup, two_cpus};
use tracer_tests::tools::tracer_on;
use tracer_tests::*;

#[track_caller]
fn report(flags: &str, path: &Path) -> Value {
    tracer_on(&format!("report {flags}"), path)
        .json_lines()
        .remove(0)
}

/// The findings of a report on some dumps.
pub fn findings(dumps: &[Value]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, dump::json_lines(dumps)).unwrap();
    let findings = report("", file.path()).rows("findings").to_vec();
    findings.iter().for_each(|finding| println!("{finding}"));
    findings
}

#[test]
#[ignore = "needs a guest"]
fn two_services_of_one_name_under_quotas_are_each_told_with_their_quota() {
    let cpus = two_cpus();
    for is_beside_busy in [false, true] {
        let _busy = is_beside_busy.then(|| Workload::start("spin"));
        let mut services =
            [("/shop", 20, cpus[0]), ("/mail", 30, cpus[1])].map(|(path, percent, cpu)| {
                let cgroup = Cgroup::create(path);
                cgroup.write("cpu.max", format!("{percent}000 100000"));
                let java = Workload::ready(&format!("--cpu {cpu} --name 6a617661 spin"));
                cgroup.write("cgroup.procs", java.pid);
                (java, cgroup, path, percent)
            });
        let tracer = Tracer::run("--count 3");
        services.iter_mut().for_each(|service| service.0.go());
        let findings = findings(&tracer.finish());
        for (java, _, path, percent) in &services {
            let finding = findings[..2]
                .iter()
                .find(|finding| finding["pid"] == java.pid)
                .unwrap();
            assert_eq!(
                [&finding["kind"], &finding["cgroup"]],
                ["quota_throttling", path]
            );
            assert_eq!(finding.n("quota.quota_ns"), percent * MS);
            let summary = format!(
                "java ({}) in cgroup {path} was held back by a CPU quota of 0.{} CPUs.",
                java.pid,
                percent / 10
            );
            assert_eq!(finding["summary"], summary);
        }
    }
}
