//! Builds the scoreboard and the scenes' programs, fetches their servers, and runs it.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::debian::Archive;
use crate::shell::{self, Need, Run, as_root, cargo, command};

const NEEDS: &[Need] = &[
    Need("c++", "build-essential"),
    Need("make", "make"),
    Need("unshare", "util-linux"),
    Need("ip", "iproute2"),
    Need("curl", "curl"),
    Need("/usr/bin/go", "golang-go"),
    Need("/usr/bin/python3", "python3"),
    Need("/usr/bin/node", "nodejs"),
    Need("javac", "default-jdk-headless"),
];

/// These are only unpacked, so no service starts. A scene lays them over its own `/usr`.
const SERVERS: &[&str] = &[
    "gunicorn",
    "mariadb-client-core",
    "mariadb-server-core",
    "nftables",
    "nginx",
    "php8.2-fpm",
    "postgresql-15",
    "prometheus",
    "python3-psycopg2",
    "python3-pymysql",
    "redis-server",
];

#[derive(clap::Args)]
pub struct Args {
    /// Answer from the committed captures, in seconds and with no root
    #[arg(long, group = "mode")]
    replay: bool,
    /// Also replace the committed captures. Keep the machine quiet meanwhile
    #[arg(long, group = "mode")]
    record: bool,
    /// Judge `run --slow` in place of `why`, on the scenes that are healthy or have a request over 100 ms
    #[arg(long, group = "mode")]
    slow: bool,
    /// Run all the healthy scenes at once for this long, under one tracer with everything on, and give its findings and its cost
    #[arg(long, group = "mode", value_name = "SECONDS")]
    together: Option<u64>,
    /// The flags of `run` for that, such as those that an older build has
    #[arg(long, requires = "together", allow_hyphen_values = true)]
    flags: Option<String>,
    /// Judge another build of tracer
    #[arg(long, value_name = "PATH")]
    tracer: Option<PathBuf>,
    /// Folders of tests/scenes [default: all]
    scenes: Vec<String>,
}

pub fn run(args: &Args) -> Result<()> {
    // With a test among the targets, crates have the features that the tests' build gave them.
    cargo("build --locked --profile quick --bin tracer --bin score --test diagnosis").run()?;
    let (built, work) = (
        shell::target().join("quick"),
        shell::target().join("scenes"),
    );
    let tracer = args.tracer.clone().unwrap_or(built.join("tracer"));
    let mut score = match args.replay {
        true => Command::new(built.join("score")),
        false => as_root(built.join("score")),
    };
    score.arg("--tracer").arg(tracer.canonicalize()?);
    std::fs::create_dir_all(work.join("bin"))?;
    score.arg("--work").arg(&work);
    if !args.replay {
        shell::install(NEEDS)?;
        let packages = Archive::open(Arch::native())?.with_dependencies(SERVERS)?;
        command("make", ["-s", &format!("OUT={}", work.display()), "-C"])
            .arg(shell::root().join("tests/scenes/programs"))
            .run()?;
        score.arg("--packages").arg(packages);
    }
    (score.args(args.record.then_some("--record")))
        .args(args.slow.then_some("--slow"))
        .args(args.together.map(|it| format!("--together={it}")))
        .args(args.flags.as_ref().map(|it| format!("--flags={it}")))
        .args(&args.scenes)
        .run()
}
