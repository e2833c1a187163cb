mod flame_graph;
mod report;
mod why;

use std::path::PathBuf;

use serde_json::{Value, json};
use tracer_tests::browser::Browser;
use tracer_tests::scene::Scene;
use tracer_tests::*;

/// Each is short enough for a thread's name.
const HOSTILE: [&str; 2] = ["<img src=x>\u{1b}", "</script>]]>&\""];

fn hex(name: &str) -> String {
    name.bytes().map(|byte| format!("{byte:02x}")).collect()
}

/// As a page shows it.
fn shown(name: &str) -> String {
    name.replace('\u{1b}', r"\u{1b}")
}

/// Runs `tracer ARGS`, which writes `name`.
fn written(scene: &Scene, name: &str, args: &str) -> PathBuf {
    let run = scene.tracer(args);
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    assert!(scene.path(name).metadata().unwrap().len() < 5_000_000);
    scene.path(name)
}

fn assert_no_intruder(browser: &mut Browser) {
    let counts =
        "['img', 'script:not(#recording)'].map(it => document.querySelectorAll(it).length)";
    assert_eq!(browser.eval(counts), json!([0, 1]));
}
