//! The programs that serve as oracles for recordings: perf and objdump.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::machine::skip;
use crate::tracer::Finished;

/// What a program that succeeds prints.
#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// perf, with `args` split at spaces. It mounts tracefs by itself, so it gets a mount namespace.
pub fn perf(args: &str) -> Command {
    let mut command = Command::new("unshare");
    command
        .args(["-m", "perf"])
        .args(args.split_whitespace())
        .env("PERF_CONFIG", "/dev/null");
    command
}

/// A program that `cargo xtask` keeps under `target/tools`.
pub fn kept(path: &str) -> PathBuf {
    crate::machine::binary("tracer")
        .with_file_name("../tools")
        .join(path)
}

/// One from conda-forge, or `None` after saying that the test is skipped.
pub fn from_conda(path: &str) -> Option<PathBuf> {
    let program = Some(kept(path)).filter(|program| program.exists());
    if program.is_none() {
        skip(&format!("{path} is installed only with micromamba"));
    }
    program
}

/// DuckDB's shell, set to answer a query in JSON.
pub fn duckdb(query: &str) -> Command {
    let mut command = Command::new(kept("duckdb/duckdb_cli/duckdb"));
    command.args(["-init", "/dev/null", "-json", "-c", query]);
    command
}

/// `tracer ARGS PATH`, run to its end.
pub fn tracer_on(args: &str, path: &Path) -> Finished {
    Finished::of(crate::tracer::command(args).arg(path))
}

/// tracer, held to one CPU or to two.
pub fn on_cores(cores: usize) -> Command {
    let cpus = crate::machine::two_cpus().map(|cpu| cpu.to_string());
    let mut taskset = Command::new("taskset");
    taskset.args(["--cpu-list", &cpus[..cores].join(",")]);
    taskset.arg(crate::machine::binary("tracer"));
    taskset
}

/// One of the public recordings, or `None` after saying that the test is skipped.
pub fn public_recording(name: &str) -> Option<PathBuf> {
    let directory = std::env::var_os("TRACER_RECORDINGS");
    if directory.is_none() {
        skip("TRACER_RECORDINGS is not set");
    }
    Some(PathBuf::from(directory?).join(name))
}

/// An instruction, as objdump lists it.
pub struct Listed {
    pub address: u64,
    pub mnemonic: String,
}

impl Listed {
    /// Whether it always leaves the straight path, on x86 or AArch64.
    pub fn always_branches(&self) -> bool {
        ["jmp", "call", "ret", "b", "bl", "br", "blr"].contains(&self.mnemonic.as_str())
    }
}

/// The instructions of some sections of a file, or of all that hold code.
pub fn listing(objdump: &str, file: &Path, sections: &[&str]) -> Vec<Listed> {
    let mut command = Command::new(objdump);
    command
        .args(["-d", "-z", "--no-show-raw-insn"])
        .args(sections.iter().flat_map(|section| ["-j", section]));
    let instruction = |line: &str| {
        let (address, text) = line.split_once(":\t")?;
        let mut words = text.split_whitespace().skip_while(|word| {
            ["bnd", "notrack", "repz", "addr32", "data16", "rex.W"].contains(word)
        });
        Some(Listed {
            address: u64::from_str_radix(address.trim(), 16).ok()?,
            mnemonic: words.next()?.into(),
        })
    };
    output_of(command.arg(file))
        .lines()
        .filter_map(instruction)
        .collect()
}

/// The address, size and file offset of each segment that holds code.
pub fn code_segments(file: &Path) -> Vec<[u64; 3]> {
    let headers = output_of(Command::new("readelf").arg("-lW").arg(file));
    let loads = headers
        .lines()
        .filter(|line| line.trim().starts_with("LOAD") && line.contains("E 0x"));
    let segment =
        |line: &str| [2, 4, 1].map(|column| hex(line.split_whitespace().nth(column).unwrap()));
    loads.map(segment).collect()
}

pub fn build_id(file: &Path) -> Vec<u8> {
    let notes = output_of(Command::new("readelf").arg("-n").arg(file));
    let id = notes
        .split_once("Build ID: ")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    (0..id.len())
        .step_by(2)
        .map(|at| hex(&id[at..at + 2]) as u8)
        .collect()
}

pub fn hex(text: &str) -> u64 {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap()
}
