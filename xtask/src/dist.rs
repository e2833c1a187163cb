//! Builds the packages: for each architecture a tarball and a `.deb` with the same files, and an image.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::arch::Arch;
use crate::shell::{self, Need, Run, cargo, command};
use crate::toolchain::Toolchain;
use crate::{oci, tools};

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The oldest that Rust supports, from 2012.
const GLIBC: &str = "2.17";
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/tracer"),
    ("fish", "share/fish/vendor_completions.d/tracer.fish"),
    ("zsh", "share/zsh/vendor-completions/_tracer"),
];
/// They keep their places beside one another, so that links between them work.
const DOCUMENTS: [&str; 14] = [
    "README.md",
    "ARCHITECTURE.md",
    "CHANGELOG.md",
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "docs",
    "packaging/alerts.yml",
    "packaging/daemonset.yaml",
    "packaging/everything.conf",
    "packaging/everything.yaml",
    "packaging/fleet.sql",
    "packaging/podmonitor.yaml",
    "packaging/prometheus.yml",
    "packaging/slow.conf",
];

pub fn run() -> Result<()> {
    let directory = shell::target().join("dist");
    let native = compile(Arch::native())?;
    for arch in Arch::ALL {
        let binary = if arch.is_native() {
            native.clone()
        } else {
            compile(arch)?
        };
        let package = Package::stage(arch, &binary, &native, &directory)?;
        for path in [package.tarball()?, package.deb()?, package.image()?] {
            println!("{}", path.display());
        }
    }
    Ok(())
}

fn compile(arch: Arch) -> Result<PathBuf> {
    let args = format!(
        "zigbuild --locked --release --package tracer --target {}.{GLIBC}",
        arch.triple()
    );
    let mut cargo = match arch.is_native() {
        true => cargo(&args),
        false => Toolchain::find()?.cargo(&format!("{args} -Zbuild-std")),
    };
    let directory = shell::target().join("portable");
    let path = shell::path_with(tools::zig()?)?;
    cargo
        .env("PATH", path)
        .arg("--target-dir")
        .arg(&directory)
        .run()?;
    Ok(directory.join(arch.triple()).join("release/tracer"))
}

/// The files of a package, laid out under `usr`.
pub struct Package {
    arch: Arch,
    directory: PathBuf,
    root: PathBuf,
}

impl Package {
    /// `native` is a tracer that runs here, to write the man pages and the completions.
    pub fn stage(arch: Arch, binary: &Path, native: &Path, directory: &Path) -> Result<Self> {
        let root = directory.join("staging").join(arch.debian());
        let _ = fs::remove_dir_all(&root);
        let place = |path: &str| -> Result<PathBuf> {
            let path = root.join("usr").join(path);
            fs::create_dir_all(path.parent().unwrap_or(&root))?;
            Ok(path)
        };
        fs::copy(binary, place("bin/tracer")?)?;
        fs::copy(
            shell::root().join("packaging/tracer.service"),
            place("lib/systemd/system/tracer.service")?,
        )?;
        for (name, path) in COMPLETIONS {
            fs::write(
                place(path)?,
                command(native, ["completions", name]).read()? + "\n",
            )?;
        }
        let man = place("share/man/man1")?;
        fs::create_dir_all(&man)?;
        command(native, ["man"]).arg(&man).run()?;
        command("gzip", ["-9nr"]).arg(&man).run()?;

        fs::write(place("share/doc/tracer/copyright")?, copyright(arch)?)?;
        (command("cp", ["-r", "--parents"]).args(DOCUMENTS))
            .arg(place("share/doc/tracer")?)
            .current_dir(shell::root())
            .run()?;
        command("chmod", ["-R", "u=rwX,go=rX"]).arg(&root).run()?;
        Ok(Self {
            arch,
            directory: directory.into(),
            root,
        })
    }

    /// One directory, which may be unpacked over `/usr/local`.
    fn tarball(&self) -> Result<PathBuf> {
        let name = format!("tracer-{VERSION}-{}", self.arch.pick("x86_64", "arm64"));
        let path = self.directory.join(format!("{name}.tar.gz"));
        command("tar", ["--owner=0", "--group=0", "--sort=name", "-czf"])
            .arg(&path)
            .args([&format!("--transform=s/^usr/{name}/"), "usr"])
            .current_dir(&self.root)
            .run()?;
        Ok(path)
    }

    pub fn image(&self) -> Result<PathBuf> {
        let path =
            (self.directory).join(format!("tracer-{VERSION}-{}.oci.tar", self.arch.debian()));
        oci::write(
            self.arch,
            &self.root,
            &self.root.with_added_extension("image"),
            &path,
        )?;
        Ok(path)
    }

    pub fn deb(&self) -> Result<PathBuf> {
        shell::install(&[Need("dpkg-deb", "dpkg")])?;
        let (control, arch) = (self.root.join("DEBIAN"), self.arch.debian());
        command("cp", ["-r"])
            .args([&shell::root().join("packaging/deb"), &control])
            .run()?;
        command("chmod", ["-R", "755"]).arg(&control).run()?;
        let usage = command("du", ["-sk"]).arg(self.root.join("usr")).read()?;
        let kib = usage.split('\t').next().context("can't read `du`")?;
        let fields = format!(
            "Package: tracer\n\
             Version: {VERSION}\n\
             Architecture: {arch}\n\
             Maintainer: The tracer project\n\
             Installed-Size: {kib}\n\
             Depends: libc6 (>= {GLIBC})\n\
             Suggests: libpfm4\n\
             Section: admin\n\
             Priority: optional\n\
             Description: where each process's time went, and who took it\n \
             A profiler built on eBPF. It accounts for the time that every process spends\n \
             running, waiting for a CPU, asleep and blocked, cheaply enough to stay on.\n"
        );
        fs::write(control.join("control"), fields)?;
        let path = self.directory.join(format!("tracer_{VERSION}_{arch}.deb"));
        // Every dpkg reads gzip.
        command("dpkg-deb", ["--root-owner-group", "-Zgzip", "--build"])
            .args([&self.root, &path])
            .read()?;
        Ok(path)
    }
}

/// Tracer's licence, and that of each crate that is linked in.
fn copyright(arch: Arch) -> Result<String> {
    let mut tree = cargo(
        "tree --locked --package tracer --edges normal,no-proc-macro --prefix none --no-dedupe",
    );
    let tree = tree
        .args(["--target", arch.triple(), "--format", "{p}: {l}"])
        .read()?;
    // The workspace's own crates come with their paths.
    let mut crates: Vec<_> = tree
        .lines()
        .filter(|line| !line.starts_with("tracer"))
        .collect();
    crates.sort_unstable();
    crates.dedup();
    Ok(format!(
        "tracer is under {}: see LICENSE-MIT and LICENSE-APACHE.\n\nIt is built with these crates.\n\n{}\n",
        env!("CARGO_PKG_LICENSE"),
        crates.join("\n")
    ))
}
