//! Finds and runs the programs that tests use.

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

/// The directory of TypeScript's compiler, which is a large program in JavaScript.
pub fn typescript_library() -> PathBuf {
    kept("typescript/node_modules/typescript/lib")
}

/// One from conda-forge, or `None` after saying that the test is skipped.
pub fn from_conda(path: &str) -> Option<PathBuf> {
    let program = Some(kept(path)).filter(|program| program.exists());
    if program.is_none() {
        skip(&format!("{path} is installed only with micromamba"));
    }
    program
}

/// Makes a module of tests that only `cargo xtask runtimes` runs. Each calls a function with the path of something from conda-forge.
#[macro_export]
macro_rules! every_version {
    ($($test:ident: $check:ident($path:literal),)*) => {
        mod every_version {$(
            #[test]
            #[ignore = "run by `cargo xtask runtimes`"]
            fn $test() {
                if let Some(path) = $crate::tools::from_conda($path) {
                    super::$check(path.to_str().unwrap());
                }
            }
        )*}
    };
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
