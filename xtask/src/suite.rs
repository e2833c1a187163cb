//! Builds the tests, runs them on this machine, and counts the results.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use serde_json::Value;

use crate::shell::{self, Need, Run, as_root, cargo};
use crate::tally::Tally;
use crate::tools;

/// The programs that tests use as workloads or as oracles.
const NEEDS: &[Need] = &[
    Need("cc", "build-essential"),
    Need("unshare", "util-linux"),
    Need("perf", "linux-perf"),
    Need("pg_createcluster", "postgresql"),
    Need("/usr/share/doc/libpfm4/copyright", "libpfm4"),
    Need("ld.lld", "lld"),
    Need("protoc", "protobuf-compiler"),
    Need("zstd", "zstd"),
    Need("redis-server", "redis-server"),
    Need("wrk", "wrk"),
    Need("curl", "curl"),
    Need("openssl", "openssl"),
    Need("gunicorn", "gunicorn"),
    Need(
        "/usr/share/doc/python3-psycopg2/copyright",
        "python3-psycopg2",
    ),
    Need("ip", "iproute2"),
    Need("make", "make"),
    Need("jq", "jq"),
    Need("gdb", "gdb"),
    Need("dwz", "dwz"),
    Need("xz", "xz-utils"),
    Need("musl-gcc", "musl-tools"),
    Need("/usr/bin/go", "golang-go"),
    Need("/usr/bin/python3", "python3"),
    Need("node", "nodejs"),
    Need("jcmd", "default-jdk-headless"),
    Need("mkfs.ext4", "e2fsprogs"),
    Need("script", "bsdutils"),
    Need("tmux", "tmux"),
    Need("chromium", "chromium"),
    Need("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
    Need("arm-linux-gnueabihf-as", "binutils-arm-linux-gnueabihf"),
];

/// The end-to-end tests that take longest, by how their names start. They drive a browser, compilers and real servers.
const SLOW_GROUPS: [&str; 5] = [
    "pages::",
    "profile::host::",
    "reports::host::scenes::",
    "service::host::",
    "why::host::",
];

/// Variables that tests read, and that sudo would drop.
const PASSED_ON: [&str; 3] = ["CI", "RUST_BACKTRACE", "TRACER_RECORDINGS"];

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

/// The slow groups run with `all`, or if `args` name tests.
pub fn run(all: bool, args: &[String]) -> Result<()> {
    let has_names = args.iter().any(|arg| !arg.starts_with('-'));
    let left_out: &[&str] = if all || has_names { &[] } else { &SLOW_GROUPS };
    shell::install(NEEDS)?;
    tools::install_duckdb()?;
    tools::install_runtimes()?;
    let path = format!(
        "PATH={}",
        shell::path_with([tools::prometheus()?, tools::nginx()?])?.display()
    );
    let mut tally = Tally::default();
    for test in build(&mut cargo(BUILD))?
        .iter()
        .filter(|built| built.is_test)
    {
        // Only the end-to-end tests load programs into the kernel.
        let is_e2e = test.name == "e2e";
        let runner = |skips: &[&str]| {
            let mut command = if is_e2e {
                as_root("env")
            } else {
                Command::new("env")
            };
            let variables =
                PASSED_ON.map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
            command
                .args(variables.into_iter().flatten())
                .arg(&path)
                .arg(&test.path);
            if is_e2e {
                command.arg("--test-threads=1");
                command.args(left_out.iter().flat_map(|group| ["--skip", group]));
            }
            command.args(args).args(skips);
            command.current_dir(&test.package_directory);
            Ok(command)
        };
        tally.add(Tally::follow(if is_e2e { 2 } else { 0 }, runner, |line| {
            println!("{line}")
        })?);
    }
    let doc_tests = |_: &[&str]| {
        let mut cargo = cargo("test --locked --profile quick --doc --");
        cargo.args(args);
        Ok(cargo)
    };
    tally.add(Tally::follow(0, doc_tests, |line| println!("{line}"))?);
    if !left_out.is_empty() {
        println!("Left for `cargo xtask test --all`: {}", left_out.join(" "));
    }
    tally.conclude()
}
