//! Builds the tests, runs them on this machine, and counts the results.

use std::fmt;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::shell::{self, Need, Run, as_root, cargo};

/// The programs that tests use as workloads or as oracles.
const NEEDS: &[Need] = &[
    Need("cc", "build-essential"),
    Need("unshare", "util-linux"),
    Need("perf", "linux-perf"),
    Need("/usr/share/doc/libpfm4/copyright", "libpfm4"),
    Need("ld.lld", "lld"),
    Need("protoc", "protobuf-compiler"),
    Need("zstd", "zstd"),
    Need("jq", "jq"),
    Need("tmux", "tmux"),
    Need("chromium", "chromium"),
    Need("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    Need("arm-linux-gnueabihf-as", "binutils-arm-linux-gnueabihf"),
];

/// Variables that tests read, and that sudo would drop.
const PASSED_ON: [&str; 4] = ["CI", "PATH", "RUST_BACKTRACE", "TRACER_RECORDINGS"];

pub const BUILD: &str =
    "test --locked --profile quick --no-run --message-format json-render-diagnostics";

/// An executable that cargo built.
pub struct Built {
    pub name: String,
    pub path: PathBuf,
    pub is_test: bool,
    package_directory: PathBuf,
}

/// Runs a cargo command that starts with [`BUILD`].
pub fn build(cargo: &mut Command) -> Result<Vec<Built>> {
    let built = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(Built {
            name: message["target"]["name"].as_str()?.into(),
            path: message["executable"].as_str()?.into(),
            is_test: message["profile"]["test"] == true,
            package_directory: PathBuf::from(message["manifest_path"].as_str()?)
                .parent()?
                .into(),
        })
    };
    Ok(cargo.read()?.lines().filter_map(built).collect())
}

pub fn run(args: &[String]) -> Result<()> {
    shell::install(NEEDS)?;
    shell::install_duckdb()?;
    let mut tally = Tally::default();
    for test in build(&mut cargo(BUILD))?
        .iter()
        .filter(|built| built.is_test)
    {
        // Only the end-to-end tests load programs into the kernel.
        let mut command = if test.name == "e2e" {
            as_root("env")
        } else {
            Command::new("env")
        };
        let variables = PASSED_ON.map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
        command
            .args(variables.into_iter().flatten())
            .arg(&test.path)
            .args(args);
        command.current_dir(&test.package_directory);
        tally.follow(command, |line| println!("{line}"))?;
    }
    let mut doc_tests = cargo("test --locked --profile quick --doc --");
    doc_tests.args(args);
    tally.follow(doc_tests, |line| println!("{line}"))?;
    tally.conclude()
}

/// What test runners have reported.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub passed: u64,
    pub failed: u64,
    pub skipped: u64,
}

impl Tally {
    /// Runs a program that prints as `cargo test` does. One that doesn't get to its end is a failure.
    pub fn follow(&mut self, mut command: Command, mut show: impl FnMut(&str)) -> Result<()> {
        let (output, input) = std::io::pipe()?;
        let child = command.stdout(input.try_clone()?).stderr(input).spawn();
        let mut child = child.with_context(|| format!("can't run {command:?}"))?;
        drop(command);
        let (mut has_ended, mut skipped, failed_before) = (false, 0, self.failed);
        for line in BufReader::new(output).split(b'\n') {
            let line = String::from_utf8_lossy(&line?).trim_end().to_owned();
            show(&line);
            skipped += u64::from(line.starts_with("SKIPPED "));
            if line.starts_with("test result: ") {
                let count = |word: &str| {
                    let before = line.split_once(word)?.0;
                    before.rsplit(' ').next()?.parse::<u64>().ok()
                };
                // To the runner, a test that said it was skipped has passed.
                self.passed += count(" passed").unwrap_or(0).saturating_sub(skipped);
                self.failed += count(" failed").unwrap_or(0);
                self.skipped += count(" ignored").unwrap_or(0) + std::mem::take(&mut skipped);
                has_ended = true;
            }
        }
        if !(child.wait()?.success() && has_ended) && self.failed == failed_before {
            self.failed += 1;
        }
        Ok(())
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }

    pub fn conclude(self) -> Result<()> {
        println!("{self}");
        ensure!(self.failed == 0, "some tests failed");
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} passed, {} failed, {} skipped",
            self.passed, self.failed, self.skipped
        )
    }
}
