//! Reads the JSON of `tracer why`, and asserts what holds of every answer.

use serde_json::Value;

use crate::profile::{profile_of, stop};
use crate::tracer::{Finished, command};
use crate::{Row, Tracer, total};

/// Watches while `work` is done.
pub fn watch(flags: &str, work: impl FnOnce()) -> Value {
    let mut tracer = Tracer::start(&mut command(&format!("why -d 5m {flags}")));
    work();
    checked(stop(&mut tracer))
}

#[track_caller]
pub fn answer_of(run: &Finished) -> Value {
    checked(profile_of(run))
}

fn checked(answer: Value) -> Value {
    let sum = |rows: &[Value]| total(&rows.iter().collect::<Vec<_>>(), "ns");
    let falls = |rows: &[Value]| rows.is_sorted_by(|a, b| a.n("ns") >= b.n("ns"));
    for path in answer.rows("paths").iter().take(6) {
        println!("{:>12} {}", path["ns"].to_string(), outline(path));
    }
    for idle in answer.rows("idle").iter().take(6) {
        println!(
            "{:>12} idle {} {}",
            idle["ns"].to_string(),
            idle["comm"],
            innermost(idle)
        );
    }
    println!("{} {:?}", answer["episodes"], summaries(&answer));
    assert_eq!(sum(answer.rows("paths")), answer.n("episode_ns"));
    assert_eq!(sum(answer.rows("idle")), answer.n("idle_ns"));
    assert!(falls(answer.rows("paths")) && falls(answer.rows("slowest")));
    for episode in answer.rows("slowest") {
        assert_eq!(sum(episode.rows("paths")), episode.n("ns"));
    }
    answer
}

fn innermost(step: &Value) -> String {
    let frames = crate::profile::frames(step).into_iter().rev();
    let named: Vec<_> = frames
        .filter(|frame| !frame.contains("+0x"))
        .take(3)
        .collect();
    named.join(" < ")
}

/// A path on one line, for a failure's message.
pub fn outline(path: &Value) -> String {
    let step = |step: &Value| {
        let (on, end) = (&step["on"]["name"], &step["end"]);
        format!(
            "{} {} on {on} {end} [{}]",
            step["comm"],
            step["state"],
            innermost(step)
        )
    };
    let steps: Vec<_> = path.rows("steps").iter().map(step).collect();
    steps.join(" > ").replace(" null", "").replace('"', "")
}

pub fn last_step(path: &Value) -> &Value {
    path.rows("steps").last().unwrap()
}

/// One field of each step.
pub fn column(path: &Value, pointer: &str) -> Value {
    let cell = |step: &Value| step.pointer(pointer).cloned().unwrap_or_default();
    path.rows("steps").iter().map(cell).collect()
}

/// A path or a finding without its steps in queues, which a request may or may not have met.
pub fn unqueued(path: &Value) -> Value {
    let mut path = path.clone();
    let steps = path["steps"].as_array_mut().unwrap();
    steps.retain(|step| step["on"]["kind"] != "queue");
    path
}

/// The first path's share of the episodes' time.
pub fn first_share(answer: &Value) -> f64 {
    answer["paths"][0].n("ns") as f64 / answer.n("episode_ns") as f64
}

/// The time of the paths that end in a wait for a CPU.
pub fn runqueue_ns(paths: &[Value]) -> u64 {
    let waits = paths
        .iter()
        .filter(|it| last_step(it)["state"] == "runqueue");
    waits.map(|path| path.n("ns")).sum()
}

pub fn summaries(answer: &Value) -> Vec<&str> {
    let findings = answer.rows("findings").iter();
    findings
        .map(|finding| finding["summary"].as_str().unwrap())
        .collect()
}
