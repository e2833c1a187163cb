//! Assertions on measured times, which a busy machine can make false. They are the only failures that `cargo xtask` tries again.
//!
//! A count, a name or a state gets a plain assertion, or [`assert_unless_delayed`] if a delay can really change it.

use std::fmt::Display;

use crate::dump::error_percent;
use crate::machine::{is_guest, tell_runner};

/// Asserts something of a measured time that depends on how promptly the machine ran the test.
#[track_caller]
pub fn assert_timing(is_met: bool, what: impl Display) {
    if !is_met {
        tell_runner("TIMING", "a busy machine can cause this failure");
        panic!("{what}");
    }
}

/// Asserts what is sure only on a prompt machine. A failure is tried again only if a measured delay is over its limit.
#[track_caller]
pub fn assert_unless_delayed(is_met: bool, delay_ns: u64, limit_ns: u64, what: impl Display) {
    println!("a delay of {delay_ns} ns, of {limit_ns} allowed");
    assert_timing(
        is_met || delay_ns <= limit_ns,
        format_args!("after a delay of {delay_ns} ns: {what}"),
    );
    assert!(is_met, "{what}");
}

/// No load makes a time vanish: it is then under another name or state.
#[track_caller]
fn assert_found(what: &str, measured: u64, truth: u64) {
    assert!(measured > 0 || truth == 0, "{what} has no time at all");
}

/// Asserts that a time was found, and is over a floor.
#[track_caller]
pub fn assert_time_over(what: &str, measured: u64, floor: u64) {
    assert_found(what, measured, floor);
    assert_timing(
        measured > floor,
        format_args!("{what} is {measured} ns, and not over {floor}"),
    );
}

/// Compares two times that an emulated CPU measures as well as a real one.
#[track_caller]
pub fn assert_time_near(what: &str, measured: u64, truth: u64, percent: f64) {
    assert_found(what, measured, truth);
    let is_near = error_percent(what, measured, truth).abs() <= percent;
    assert_timing(is_near, format_args!("{what} is not within {percent}%"));
}

/// Compares two times whose difference is work that takes a guest too long. A guest only prints the error.
#[track_caller]
pub fn assert_time_near_on_host(what: &str, measured: u64, truth: u64, percent: f64) {
    match is_guest() {
        true => _ = error_percent(what, measured, truth),
        false => assert_time_near(what, measured, truth, percent),
    }
}
