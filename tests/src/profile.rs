//! Reads the JSON of `tracer profile` and `tracer offcpu`.

use std::io::Read;

use rustix::process::Signal;
use serde_json::Value;

use crate::tracer::Finished;
use crate::{Row, Tracer, total};

#[track_caller]
pub fn profile_of(run: &Finished) -> Value {
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    serde_json::from_str(&run.stdout).unwrap()
}

/// Presses Ctrl-C, and returns the profile.
pub fn stop(tracer: &mut Tracer) -> Value {
    tracer.signal(Signal::INT);
    let mut text = String::new();
    tracer.stdout.read_to_string(&mut text).unwrap();
    assert!(
        tracer.child.wait().unwrap().success(),
        "{}",
        tracer.messages()
    );
    serde_json::from_str(&text).unwrap()
}

/// Outermost first.
pub fn frames(row: &Value) -> Vec<&str> {
    let frames = row.rows("frames").iter();
    frames.map(|frame| frame.as_str().unwrap()).collect()
}

/// How many of a row's frames have a word in them.
pub fn frames_with(row: &Value, word: &str) -> usize {
    frames(row)
        .iter()
        .filter(|frame| frame.contains(word))
        .count()
}

/// The stacks in a state whose frames, joined by `;`, have these words in them.
pub fn under<'a>(profile: &'a Value, state: &str, words: &str) -> Vec<&'a Value> {
    let stacks = profile.rows("stacks").iter();
    stacks
        .filter(|stack| stack["state"] == state && frames(stack).join(";").contains(words))
        .collect()
}

pub fn ns_under(profile: &Value, state: &str, words: &str) -> u64 {
    total(&under(profile, state, words), "ns")
}

/// The frames of the sleep with the most time, without the kernel's if `-U` was given.
#[track_caller]
pub fn longest_sleep(profile: &Value) -> Vec<&str> {
    frames(under(profile, "sleep", "").first().expect("a sleep"))
}
