mod container;
mod crashes;
mod fleet;
mod kubernetes;
mod metrics;
mod requests;
mod storage;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tracer_tests::tools::output_of;

/// The files of dumps in a directory, the oldest first.
fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut files: Vec<_> = paths
        .filter(|path| path.to_str().unwrap().ends_with(".jsonl.zst"))
        .collect();
    files.sort();
    files
}

/// What `zstdcat` makes of them. It must have no complaint.
#[track_caller]
fn unpacked(directory: &Path) -> String {
    output_of(Command::new("zstdcat").args(files(directory)))
}

/// The same as dumps, of any number of runs and with any gaps.
#[track_caller]
fn stored(directory: &Path) -> Vec<Value> {
    unpacked(directory)
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// A file that the packages ship.
fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../packaging")
        .join(name)
}
