mod architectures;
mod finding;
mod public;
mod stepped;

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tracer_tests::binutils::*;
use tracer_tests::recording::Recording;
use tracer_tests::tools::*;
use tracer_tests::tracer::Finished;
use tracer_tests::*;

/// A directory with the C sources in it, to build in.
struct Workshop(tempfile::TempDir);

impl Workshop {
    fn new() -> Self {
        let workshop = Self(tempfile::tempdir().unwrap());
        for (name, text) in [
            ("step.c", include_str!("step.c")),
            ("program.c", include_str!("program.c")),
            ("library.c", include_str!("library.c")),
        ] {
            std::fs::write(workshop.path(name), text).unwrap();
        }
        workshop
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a command line that is split at spaces, with `-o name` added.
    fn build(&self, name: &str, line: &str) -> PathBuf {
        let mut words = line.split_whitespace();
        output_of(
            Command::new(words.next().unwrap())
                .args(words)
                .args(["-o", name])
                .current_dir(&self.0),
        );
        self.path(name)
    }

    /// Builds without the C library, with `flags` after the usual ones.
    fn compile(&self, name: &str, flags: &str) -> PathBuf {
        self.build(
            name,
            &format!("cc -g -O1 -nostdlib -fno-stack-protector -Wl,--build-id {flags}"),
        )
    }

    /// This directory is also the home, where perf's build-id cache is.
    fn disasm(&self, recording: &Recording, flags: &str) -> Finished {
        recording.save(self.0.path());
        Finished::of(
            tracer_tests::tracer::command(&format!("disasm {flags}"))
                .current_dir(&self.0)
                .env("HOME", self.0.path()),
        )
    }
}

/// The address of each instruction that is shown, in order.
fn addresses(ranges: &[Value]) -> Vec<u64> {
    let instructions = ranges.iter().flat_map(|range| range.rows("instructions"));
    instructions
        .map(|instruction| hex(instruction["address"].as_str().unwrap()))
        .collect()
}

/// Maps a file's code at `bias` from its own addresses, under the name `path`.
fn map(recording: &mut Recording, file: &Path, path: &str, bias: u64) {
    for [address, len, offset] in code_segments(file) {
        recording.mmap(
            recording.pid,
            [address.wrapping_add(bias), len, offset],
            path,
        );
    }
}

/// A sample in which the code from `first` to `last` ran.
fn ran(recording: &mut Recording, first: u64, last: u64) {
    recording.branches(&[(0, first, false), (last, first, false)]);
}
