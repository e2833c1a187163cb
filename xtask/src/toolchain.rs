//! Lets a stable toolchain build for targets that it has no standard library for.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run, cargo, command, which};

const SOURCES: &str = "lib/rustlib/src";

/// The default toolchain, with the standard library's sources.
pub struct Toolchain {
    pub version: String,
    pub host: String,
    /// The toolchain's own sysroot, or a private one that adds the sources to it.
    pub sysroot: PathBuf,
    is_private: bool,
}

impl Toolchain {
    /// Finds the toolchain, and installs `rust-src` if it is missing.
    pub fn find() -> Result<Self> {
        let rustc = |args: &[&str]| command("rustc", args).current_dir(shell::root()).read();
        let about = rustc(&["-vV"])?;
        let field = |name: &str| {
            let value = about.lines().find_map(|line| line.strip_prefix(name));
            value.map(str::to_owned).context("can't read `rustc -vV`")
        };
        let mut toolchain = Self {
            version: field("release: ")?,
            host: field("host: ")?,
            sysroot: rustc(&["--print", "sysroot"])?.into(),
            is_private: false,
        };
        if toolchain.sysroot.join(SOURCES).exists() {
            return Ok(toolchain);
        }
        let private = shell::target().join(format!("tools/sysroot-{}", toolchain.version));
        if !private.join("rustc").exists() {
            eprintln!("Installing with rustup: rust-src");
            let added = command("rustup", ["component", "add", "rust-src"]).run();
            if added.is_ok() {
                return Ok(toolchain);
            }
            toolchain.make_private_sysroot(&private)?;
        }
        toolchain.sysroot = private;
        toolchain.is_private = true;
        Ok(toolchain)
    }

    /// A cargo command that may use `-Zbuild-std`.
    pub fn cargo(&self, args: &str) -> Command {
        let mut cargo = cargo(args);
        cargo.env("RUSTC_BOOTSTRAP", "1");
        if self.is_private {
            cargo.env("RUSTC", self.sysroot.join("rustc"));
        }
        cargo
    }

    /// LLVM's objcopy, as the toolchain ships it.
    pub fn objcopy(&self) -> Command {
        let lib = self.sysroot.join("lib");
        let mut objcopy = Command::new(lib.join(format!("rustlib/{}/bin/rust-objcopy", self.host)));
        objcopy.env("LD_LIBRARY_PATH", lib);
        objcopy
    }

    /// Joins conda-forge's `rust-src` to links into the real sysroot, for where rustup can't help.
    fn make_private_sysroot(&self, private: &Path) -> Result<()> {
        ensure!(
            which("micromamba").is_some(),
            "the standard library's sources are missing: install rust-src for Rust {}",
            self.version
        );
        let package = format!("rust-src={}", self.version);
        eprintln!("Installing with micromamba, under target/: {package}");
        let _ = fs::remove_dir_all(private);
        command(
            "micromamba",
            ["create", "-qy", "-c", "conda-forge", "--no-deps"],
        )
        .args([package.as_ref(), "-p".as_ref(), private.as_os_str()])
        .run()?;

        let host = format!("lib/rustlib/{}", self.host);
        symlink(self.sysroot.join(&host), private.join(&host))?;
        for entry in fs::read_dir(self.sysroot.join("lib"))? {
            let entry = entry?;
            if entry.path().is_file() {
                symlink(entry.path(), private.join("lib").join(entry.file_name()))?;
            }
        }
        let wrapper = private.join("rustc");
        let script = "#!/bin/sh\nexec rustc --sysroot \"$(dirname \"$0\")\" \"$@\"\n";
        fs::write(&wrapper, script)?;
        Ok(fs::set_permissions(
            wrapper,
            fs::Permissions::from_mode(0o755),
        )?)
    }
}
