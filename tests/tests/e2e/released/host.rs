//! Each test lists a part of this build's surface, and finds in it every line that a release listed.
//! `--nocapture` prints the lists, of which `tests/data/released` keeps what the manual shows.

use std::collections::BTreeSet;

use serde_json::Value;
use tracer_tests::recording::Recording;
use tracer_tests::tracer::finished;
use tracer_tests::*;

type Lines = BTreeSet<String>;

#[track_caller]
fn assert_kept(released: &str, offered: &Lines) {
    offered.iter().for_each(|line| println!("\nOFFERED {line}"));
    let gone: Vec<_> = released
        .lines()
        .filter(|line| !offered.contains(*line))
        .collect();
    assert!(!released.is_empty() && gone.is_empty(), "{gone:#?}");
}

/// A command's flags, whether each takes a value, and the values that its help lists.
fn flags(command: &str, lines: &mut Lines) {
    let help = finished(&format!("{command} -h")).stdout;
    lines.insert(command.into());
    let words = help
        .split_once("\n\n")
        .unwrap()
        .1
        .split_once("\n\n")
        .unwrap()
        .1;
    for entry in words.replace("\n      -", "\n  -").split("\n  -").skip(1) {
        let entry = format!("-{entry}");
        let usage = entry.split("  ").next().unwrap();
        let value = if usage.contains('<') { " VALUE" } else { "" };
        let names: Vec<_> = usage
            .split([' ', ','])
            .filter(|word| word.starts_with('-'))
            .collect();
        lines.extend(
            names
                .iter()
                .map(|name| format!("{command} {}{value}", name.trim())),
        );
        let entry = one_line(&entry);
        if let Some((_, rest)) = entry.split_once("[possible values: ") {
            let values = rest.split_once(']').unwrap().0.split(", ");
            lines
                .extend(values.map(|value| format!("{command} {} {value}", names.last().unwrap())));
        }
    }
}

#[test]
fn every_released_command_flag_and_value_is_still_taken() {
    let help = finished("-h").stdout;
    let commands = help
        .split_once("Commands:\n")
        .unwrap()
        .1
        .split("\n\n")
        .next()
        .unwrap();
    let named = commands.lines().filter(|line| !line.starts_with("   "));
    let mut offered = Lines::new();
    for command in named.filter_map(|line| line.split_whitespace().next()) {
        if command != "help" {
            flags(command, &mut offered);
        }
    }
    assert_kept(include_str!("../../../data/released/flags.txt"), &offered);
}

/// Each property under a JSON Schema's `node`, with all the types that it may have.
fn properties(node: &Value, root: &Value, path: &str, lines: &mut Lines) {
    if let Some(pointer) = node["$ref"].as_str() {
        properties(root.pointer(&pointer[1..]).unwrap(), root, path, lines);
    }
    for choice in node.rows("anyOf") {
        properties(choice, root, path, lines);
    }
    if !node["type"].is_null() {
        lines.insert(format!("{path} {}", node["type"]));
    }
    for name in node.rows("required") {
        lines.insert(format!("{path}.{} is always there", name.as_str().unwrap()));
    }
    for (name, property) in node["properties"].as_object().into_iter().flatten() {
        properties(property, root, &format!("{path}.{name}"), lines);
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        if node[key].is_object() {
            properties(&node[key], root, &format!("{path}{step}"), lines);
        }
    }
}

#[test]
fn every_released_field_of_a_dump_or_a_report_keeps_its_type() {
    let schema: Value = serde_json::from_str(&finished("schema").stdout).unwrap();
    let mut offered = Lines::new();
    properties(&schema, &schema, "dump", &mut offered);
    assert_kept(include_str!("../../../data/released/schema.txt"), &offered);
}

/// Each field under `value`. What the schema describes, and what depends on the machine, is left out.
fn fields(value: &Value, path: &str, lines: &mut Lines) {
    match value {
        _ if path.ends_with(".ledger") || path.ends_with(".unavailable") => {}
        Value::Array(items) => {
            (items.iter()).for_each(|item| fields(item, &format!("{path}[]"), lines))
        }
        Value::Object(members) => {
            for (name, member) in members {
                let path = format!("{path}.{name}");
                fields(member, &path, lines);
                lines.insert(path);
            }
        }
        _ => {}
    }
}

#[test]
fn every_released_field_column_and_metric_of_the_other_outputs_is_still_there() {
    let _alone = exclusive();
    let directory = tempfile::tempdir().unwrap();
    let mut recording = Recording::of_tracepoints(&["switch"], false);
    recording
        .at(SECOND, 0, 10)
        .comm("one", false)
        .switch(1, 11)
        .lost(1);
    let recording = recording.save(directory.path());
    let (recording, dumps) = (recording.display(), "data/schema-1.jsonl");
    let (program, elsewhere) = (workload::path(), tempfile::tempdir().unwrap());
    let segment = binutils::code_segments(program.as_ref())[0];
    let code = binutils::listing("objdump", program.as_ref(), &[".text"]);
    let jump = code
        .iter()
        .find(|one| one.always_branches())
        .unwrap()
        .address;
    let mut branches = Recording::of_branches();
    branches
        .at(SECOND, 0, 10)
        .mmap(10, segment, &program)
        .branches(&[(jump, jump, false); 2]);
    let branches = format!("-i {}", branches.save(elsewhere.path()).display());
    let sleeper = Workload::ready("--sleepers 1 rest");
    let watch = format!("-d 100ms -p {}", sleeper.pid);

    let mut offered = Lines::new();
    for (name, flags) in [
        ("stat", format!("-L -e task-clock,faults {watch}")),
        ("stat --list", "task-clock".into()),
        ("offcpu", watch.clone()),
        ("events", format!("-i {recording}")),
        ("disasm", branches.clone()),
        ("disasm --summary", branches),
        ("report --timeline", dumps.into()),
        ("diff", format!("{dumps} {dumps}")),
    ] {
        let lines = finished(&format!("{name} {flags} --format json")).json_lines();
        assert!(!lines.is_empty(), "{name}");
        for line in lines {
            fields(&line, &format!("{name} "), &mut offered);
        }
    }
    for name in ["report", "report --timeline"] {
        let csv = finished(&format!("{name} {dumps} --format csv")).stdout;
        let headings = csv.lines().next().unwrap().split(',');
        offered.extend(headings.map(|heading| format!("{name} csv {heading}")));
    }
    let stored = directory.path().join("dumps");
    let tracer = Tracer::run(&format!(
        "--listen 0 --interval 50ms --dir {}",
        stored.display()
    ));
    machine::wait_until("it is healthy", || {
        prometheus::request(tracer.address(), "GET /healthz")
            .unwrap()
            .0
            == 200
            && prometheus::page(tracer.address()).contains("tracer_run_seconds_total{")
    });
    let page = prometheus::page(tracer.address());
    let metrics = page.lines().filter_map(|line| line.strip_prefix("# TYPE "));
    offered.extend(metrics.map(|metric| format!("metric {metric}")));
    assert_kept(include_str!("../../../data/released/outputs.txt"), &offered);
}
