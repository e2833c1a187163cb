//! `tracer report`, `diff` and `top` on dumps.

mod host;

use std::path::Path;

use serde_json::Value;
use tracer_tests::machine::Cgroup;
use tracer_tests::tools::tracer_on;
use tracer_tests::*;

#[track_caller]
fn report(flags: &str, path: &Path) -> Value {
    tracer_on(&format!("report {flags}"), path)
        .json_lines()
        .remove(0)
}

/// The findings of a report on some dumps.
fn findings(dumps: &[Value]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        dumps
            .iter()
            .map(|dump| format!("{dump}\n"))
            .collect::<String>(),
    )
    .unwrap();
    let findings = report("", file.path()).rows("findings").to_vec();
    println!("{findings:#?}");
    findings
}

#[test]
#[ignore = "needs a guest"]
fn the_first_finding_names_the_cgroup_that_a_quota_throttles() {
    let cgroup = Cgroup::create("/capped");
    cgroup.write("cpu.max", "20000 100000");
    let mut spinner = Workload::ready("spin");
    cgroup.write("cgroup.procs", spinner.pid);
    let tracer = Tracer::run("--count 3");
    spinner.go();
    let first = &findings(&tracer.finish())[0];
    assert_eq!(
        [&first["kind"], &first["cgroup"]],
        ["quota_throttling", "/capped"]
    );
}
