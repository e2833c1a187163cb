//! Builds the eBPF object, the same to the byte wherever one compiler builds it.

mod stack;

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run, cargo};
use crate::toolchain::Toolchain;

/// Each object, with the features that it is built with.
const OBJECTS: [(&str, &str); 2] = [
    ("tracer/bpf/tracer.bpf.o", "bpf"),
    ("tracer/bpf/old-kernels.bpf.o", "bpf,old-kernels"),
];
const TARGET: &str = "bpfel-unknown-none";
/// This release uses rustc's own LLVM, so it needs none from the system.
const LINKER: &str = "bpf-linker@0.10.3";

/// Builds the objects. With `check`, fails if one differs from the committed one.
pub fn build(check: bool) -> Result<()> {
    OBJECTS
        .into_iter()
        .try_for_each(|(path, features)| build_one(path, features, check))
}

fn build_one(path: &str, features: &str, check: bool) -> Result<()> {
    let toolchain = Toolchain::find()?;
    bpf_cargo(&toolchain, "build", features)?
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker()?)
        .run()?;

    let built = shell::target().join(format!("ebpf/{TARGET}/ebpf/tracer-ebpf"));
    let stripped = built.with_extension("o");
    let mut objcopy = toolchain.objcopy();
    objcopy
        .arg("--strip-debug")
        .args([&built, &stripped])
        .run()?;

    let object = fs::read(stripped)?;
    stack::check(&object).with_context(|| format!("older kernels would refuse {path}"))?;
    let committed = shell::root().join(path);
    if fs::read(&committed).is_ok_and(|committed| committed == object) {
        eprintln!("{path} is up to date");
        return Ok(());
    }
    ensure!(
        !check,
        "{path} is stale, or was built by a compiler other than Rust {}: \
         run `cargo xtask build-ebpf` and commit it",
        toolchain.version
    );
    fs::write(committed, object)?;
    eprintln!("Wrote {path}");
    Ok(())
}

/// Runs clippy on the eBPF crate, for its real target.
pub fn lint() -> Result<()> {
    OBJECTS.into_iter().try_for_each(|(_, features)| {
        let mut clippy = bpf_cargo(&Toolchain::find()?, "clippy", features)?;
        clippy.args(["--", "-D", "warnings"]).run()
    })
}

fn bpf_cargo(toolchain: &Toolchain, subcommand: &str, features: &str) -> Result<Command> {
    let cargo_home = match env::var_os("CARGO_HOME") {
        Some(home) => PathBuf::from(home),
        None => env::home_dir().context("HOME is not set")?.join(".cargo"),
    };
    let mut flags = Vec::from(
        [
            // The object reads no register of the host's, so this architecture suits them all.
            "--cfg=bpf_target_arch=\"x86_64\"",
            "-Clink-arg=--btf",
            // aya can't link calls into a second text section, which cold functions would get.
            "-Clink-arg=--llvm-args=-profile-guided-section-prefix=false",
            "-Ctarget-cpu=v3",
        ]
        .map(String::from),
    );
    let mut remap = |from: PathBuf, to: &str| {
        flags.push(format!("--remap-path-prefix={}={to}", from.display()));
    };
    remap(shell::root().into(), "tracer");
    for registry in fs::read_dir(cargo_home.join("registry/src"))? {
        remap(registry?.path(), "crates");
    }
    remap(toolchain.sysroot.join("lib/rustlib/src/rust"), "rust");

    let mut cargo = toolchain.cargo(&format!(
        "{subcommand} --locked --package tracer-ebpf --features {features} --profile ebpf \
         --target {TARGET} -Zbuild-std=core"
    ));
    cargo.arg("--target-dir").arg(shell::target().join("ebpf"));
    cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

fn linker() -> Result<PathBuf> {
    let root = shell::target().join("tools").join(LINKER);
    let linker = root.join("bin/bpf-linker");
    if !linker.exists() {
        eprintln!("Installing with cargo, under target/: {LINKER}");
        let mut install = cargo(&format!("install {LINKER} --locked --debug --root"));
        install.arg(root).run()?;
    }
    Ok(linker)
}
