//! Reads dumps as plain JSON, as a user's program would.

use serde_json::Value;

pub const STATES: [&str; 7] = [
    "run_ns",
    "runqueue_ns",
    "sleep_ns",
    "blocked_ns",
    "iowait_ns",
    "stopped_ns",
    "unknown_ns",
];

/// A dump, or any object in one.
pub trait Row {
    /// The number at a path such as `health.lost.threads`.
    fn n(&self, path: &str) -> u64;
    /// The array under a key, which is empty if there is none.
    fn rows(&self, key: &str) -> &[Value];
}

impl Row for Value {
    #[track_caller]
    fn n(&self, path: &str) -> u64 {
        match path
            .split('.')
            .fold(self, |value, key| &value[key])
            .as_u64()
        {
            Some(number) => number,
            None => panic!("no number at {path} in {self}"),
        }
    }

    fn rows(&self, key: &str) -> &[Value] {
        self[key].as_array().map_or(&[], Vec::as_slice)
    }
}

/// Every process row of every dump.
pub fn processes(dumps: &[Value]) -> impl Iterator<Item = &Value> {
    dumps.iter().flat_map(|dump| dump.rows("processes"))
}

/// One process's rows. It must have some.
#[track_caller]
pub fn rows_of(dumps: &[Value], pid: u32) -> Vec<&Value> {
    let rows: Vec<_> = processes(dumps).filter(|row| row["pid"] == pid).collect();
    assert!(!rows.is_empty(), "process {pid} has no row");
    rows
}

pub fn total<V: std::borrow::Borrow<Value>>(rows: &[V], path: &str) -> u64 {
    rows.iter().map(|row| row.borrow().n(path)).sum()
}

/// Compares two counts, or two figures that no delay can set apart.
#[track_caller]
pub fn assert_near(what: &str, measured: u64, truth: u64, percent: f64) {
    let error = error_percent(what, measured, truth);
    assert!(error.abs() <= percent, "{what} is not within {percent}%");
}

/// Also prints the error, so that `--nocapture` gives the measured accuracy.
pub(crate) fn error_percent(what: &str, measured: u64, truth: u64) -> f64 {
    let error = (measured as f64 / truth as f64 - 1.0) * 100.0;
    println!("{what}: {measured} against {truth} ({error:+.4}%)");
    error
}

/// Dumps as a file has them.
pub fn json_lines(dumps: &[Value]) -> String {
    dumps.iter().map(|dump| format!("{dump}\n")).collect()
}
