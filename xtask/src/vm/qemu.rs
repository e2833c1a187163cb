//! QEMU 10, unpacked under `target/`. Debian 12's own 7.2 hangs or crashes a guest whose kernel
//! patches a tracepoint while another CPU runs it.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::arch::Arch;
use crate::debian::Archive;

pub struct Qemu(PathBuf);

impl Qemu {
    pub fn fetch() -> Result<Self> {
        let packages = [
            "qemu-system-x86",
            "qemu-system-arm",
            "qemu-system-common",
            "qemu-system-data",
            "seabios",
        ];
        Archive::of_suite(Arch::native(), "bookworm-backports")?
            .with_dependencies(&packages)
            .map(Self)
    }

    /// It runs for at most `time_limit`.
    pub fn command(&self, arch: Arch, time_limit: &str) -> Command {
        let triple = Arch::native().triple().replace("-unknown", "");
        let libraries = ["usr/lib", "lib"].map(|directory| self.0.join(directory).join(&triple));
        let mut qemu = Command::new("timeout");
        qemu.args(["--foreground", time_limit]);
        qemu.arg(
            self.0
                .join(arch.pick("usr/bin/qemu-system-x86_64", "usr/bin/qemu-system-aarch64")),
        );
        for firmware in ["usr/share/qemu", "usr/share/seabios"] {
            qemu.arg("-L").arg(self.0.join(firmware));
        }
        qemu.env("QEMU_MODULE_DIR", libraries[0].join("qemu"));
        qemu.env(
            "LD_LIBRARY_PATH",
            libraries.map(PathBuf::into_os_string).join(OsStr::new(":")),
        );
        qemu
    }
}
