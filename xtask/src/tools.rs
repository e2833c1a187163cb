//! Programs that are kept under `target/`, since Debian lacks them or would start them as services.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::debian::Archive;
use crate::shell::{self, Need, Run, cargo, command, which};

const TYPESCRIPT: &str = "typescript@5.9.3";
const DENY_VERSION: &str = "0.19.0";
/// Debian's Maven, and what it needs to compile a project offline.
const MAVEN: &[Need] = &[
    Need("mvn", "maven"),
    Need(
        "/usr/share/doc/libmaven-compiler-plugin-java/copyright",
        "libmaven-compiler-plugin-java",
    ),
    Need("/usr/share/doc/junit5/copyright", "junit5"),
];

/// conda-forge's packages, for the tests in modules named `every_version`.
const EVERY_VERSION: &[(&str, &[&str])] = &[
    ("python", &["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"]),
    ("openjdk", &["8", "11", "17", "21", "25"]),
    ("nodejs", &["18", "20", "22", "24", "25"]),
    ("go-nocgo", &["1.20", "1.22", "1.24", "1.25"]),
];

/// Installs packages that their own makers publish on PyPI, and returns their directory.
fn from_pypi(name: &str, packages: &[&str]) -> Result<PathBuf> {
    let directory = shell::target().join("tools").join(name);
    if !directory.exists() {
        shell::install(&[Need("pip3", "python3-pip")])?;
        eprintln!("Installing with pip, under target/: {}", packages.join(" "));
        let mut pip = command("pip3", ["install", "-q", "--target"]);
        pip.arg(&directory).args(packages).run()?;
    }
    Ok(directory)
}

pub fn install_duckdb() -> Result<()> {
    from_pypi("duckdb", &["duckdb-cli==2.0.1"]).map(drop)
}

/// A command that checks manifests against Kubernetes's schemas, which it has with it.
pub fn kubernetes_validate() -> Result<Command> {
    let directory = from_pypi("kubernetes-validate", &["kubernetes-validate==1.37.0"])?;
    let mut validate = command(directory.join("bin/kubernetes-validate"), ["--strict"]);
    validate.env("PYTHONPATH", directory);
    Ok(validate)
}

/// The directories of `zig` and `cargo-zigbuild`, which link against an old glibc.
pub fn zig() -> Result<[PathBuf; 2]> {
    let directory = from_pypi("zig", &["ziglang==0.17.1", "cargo-zigbuild==0.24.1"])?;
    Ok(["ziglang", "bin"].map(|name| directory.join(name)))
}

/// TypeScript's compiler, which checks the types in the scripts' comments, and is a large program to profile.
pub fn typescript() -> Result<PathBuf> {
    let directory = shell::target().join("tools/typescript");
    let tsc = directory.join("node_modules/.bin/tsc");
    if !tsc.exists() {
        shell::install(&[Need("npm", "npm")])?;
        eprintln!("Installing with npm, under target/: {TYPESCRIPT}");
        command("npm", ["install", "--silent", TYPESCRIPT, "--prefix"])
            .arg(directory)
            .run()?;
    }
    Ok(tsc)
}

/// The directory of `prometheus` and `promtool`.
pub fn prometheus() -> Result<PathBuf> {
    Ok(Archive::open(Arch::native())?
        .package("prometheus")?
        .join("usr/bin"))
}

/// The directory of `nginx`.
pub fn nginx() -> Result<PathBuf> {
    Ok(Archive::open(Arch::native())?
        .package("nginx")?
        .join("usr/sbin"))
}

/// Installs a package from conda-forge, and returns its directory. `None` if micromamba is not here.
fn from_conda(name: &str, version: &str) -> Result<Option<PathBuf>> {
    let root = shell::target().join(format!("tools/{name}@{version}"));
    if !root.join("bin").exists() {
        let Some(micromamba) = which("micromamba") else {
            return Ok(None);
        };
        eprintln!("Installing from conda-forge, under target/: {name} {version}");
        let package = format!("{name}={version}");
        let mut create = command(
            micromamba,
            ["create", "-qy", "-c", "conda-forge", &package, "-p"],
        );
        create.arg(&root).run()?;
    }
    Ok(Some(root))
}

/// What the tests of profiles run, and their oracle. Without micromamba, some of those tests are skipped.
pub fn install_runtimes() -> Result<()> {
    from_pypi("py-spy", &["py-spy==0.4.2"])?;
    from_conda("go-nocgo", "1.26")?;
    Ok(())
}

/// What `cargo xtask runtimes` runs besides.
pub fn install_every_version() -> Result<()> {
    ensure!(
        which("micromamba").is_some(),
        "the runtimes come from conda-forge: install micromamba"
    );
    shell::install(MAVEN)?;
    for (name, versions) in EVERY_VERSION {
        for version in *versions {
            from_conda(name, version)?;
        }
    }
    typescript().map(drop)
}

/// conda-forge's build if micromamba is here, since compiling it takes minutes.
pub fn cargo_deny() -> Result<PathBuf> {
    let root = shell::target().join(format!("tools/cargo-deny@{DENY_VERSION}"));
    if from_conda("cargo-deny", DENY_VERSION)?.is_none() {
        eprintln!("Installing under target/: cargo-deny {DENY_VERSION}");
        let install = format!("install cargo-deny@{DENY_VERSION} --locked --debug --root");
        cargo(&install).arg(&root).run()?;
    }
    Ok(root.join("bin/cargo-deny"))
}
