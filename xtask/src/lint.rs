//! Checks the code and its dependencies.

use std::process::Stdio;

use anyhow::Result;

use crate::shell::{self, Run, cargo, command};
use crate::{api, ebpf, layers, tools};

pub fn run() -> Result<()> {
    cargo("fmt --all --check").run()?;
    layers::check()?;
    cargo("check --locked --workspace --all-targets").run()?;
    cargo("clippy --locked --workspace --all-targets -- -D warnings").run()?;
    ebpf::lint()?;
    api::check()?;
    dependencies()
}

fn dependencies() -> Result<()> {
    let program = tools::cargo_deny()?;
    let deny = |args: &str| {
        let mut deny = command(&program, args.split(' '));
        deny.current_dir(shell::root());
        deny
    };
    deny("--locked check bans licenses sources").run()?;
    if deny("fetch db").stderr(Stdio::null()).status()?.success() {
        return deny("--locked check --disable-fetch advisories").run();
    }
    eprintln!("SKIPPED advisories: RustSec's database can't be reached");
    Ok(())
}
