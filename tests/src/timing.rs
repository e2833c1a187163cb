//! Assertions that a busy machine can make false. They are the only failures that `cargo xtask` tries again.

use std::fmt::Display;

use crate::dump::error_percent;
use crate::machine::{is_guest, tell_runner};

/// Asserts something that depends on how promptly the machine ran the test.
#[track_caller]
pub fn assert_timing(is_met: bool, what: impl Display) {
    if !is_met {
        tell_runner("TIMING", "a busy machine can cause this failure");
        panic!("{what}");
    }
}

/// Compares two times that an emulated CPU measures as well as a real one.
#[track_caller]
pub fn assert_time_near(what: &str, measured: u64, truth: u64, percent: f64) {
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
