//! Builds the tests, runs them on this machine, and counts the results.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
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
    Need("nft", "nftables"),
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

/// The tests in such a module are marked as ignored, and only `cargo xtask runtimes` runs them.
const EVERY_VERSION: &str = "::every_version::";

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

impl Built {
    /// Only the end-to-end tests load programs into the kernel.
    fn is_e2e(&self) -> bool {
        self.name == "e2e"
    }

    /// The command that runs these tests, with `path` for their `PATH`.
    fn runner(&self, path: &OsStr) -> Command {
        let mut command = match self.is_e2e() {
            true => as_root("env"),
            false => Command::new("env"),
        };
        let variables = PASSED_ON.map(|name| Some(format!("{name}={}", std::env::var(name).ok()?)));
        command
            .args(variables.into_iter().flatten())
            .arg(format!("PATH={}", path.display()))
            .arg(&self.path)
            .args(self.is_e2e().then_some("--test-threads=1"))
            .current_dir(&self.package_directory);
        command
    }

    fn run(&self, path: &OsStr, args: &[&str]) -> Result<Tally> {
        let runner = |skips: &[&str]| {
            let mut command = self.runner(path);
            command.args(args).args(skips);
            Ok(command)
        };
        let retries = if self.is_e2e() { 2 } else { 0 };
        Tally::follow(retries, runner, |line| println!("{line}"))
    }
}

/// Installs what the tests use, and builds them. Returns them with their `PATH`.
fn prepare() -> Result<(Vec<Built>, OsString)> {
    shell::install(NEEDS)?;
    tools::install_duckdb()?;
    tools::install_runtimes()?;
    let path = shell::path_with([tools::prometheus()?, tools::nginx()?])?;
    let mut tests = build(&mut cargo(BUILD))?;
    tests.retain(|built| built.is_test);
    Ok((tests, path))
}

/// The slow groups run with `all`, or if `args` name tests.
pub fn run(all: bool, args: &[String]) -> Result<()> {
    let has_names = args.iter().any(|arg| !arg.starts_with('-'));
    let left_out: &[&str] = if all || has_names { &[] } else { &SLOW_GROUPS };
    let (tests, path) = prepare()?;
    let mut tally = Tally::default();
    for test in &tests {
        let skips = left_out.iter().filter(|_| test.is_e2e());
        let skips = skips.flat_map(|group| ["--skip", group]);
        let args = Vec::from_iter(skips.chain(args.iter().map(String::as_str)));
        tally.add(test.run(&path, &args)?);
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

/// Runs the end-to-end tests in modules named `every_version`, or those of them that `args` name.
pub fn run_every_version(args: &[String]) -> Result<()> {
    tools::install_every_version()?;
    let (tests, path) = prepare()?;
    let e2e = tests.iter().find(|test| test.is_e2e());
    let e2e = e2e.context("the end-to-end tests were not built")?;
    let (flags, names): (Vec<_>, Vec<_>) =
        (args.iter().map(String::as_str)).partition(|arg| arg.starts_with('-'));
    // The runner takes a test that matches any of its filters, so two can't be combined there.
    let listing = e2e.runner(&path).args(["--list", EVERY_VERSION]).read()?;
    let is_named = |test: &&str| names.is_empty() || names.iter().any(|name| test.contains(name));
    let listed = (listing.lines()).filter_map(|line| line.strip_suffix(": test"));
    let chosen = Vec::from_iter(listed.filter(is_named));
    ensure!(!chosen.is_empty(), "no test has such a name");
    let args = [&["--include-ignored", "--exact"], &flags[..], &chosen].concat();
    e2e.run(&path, &args)?.conclude()
}
