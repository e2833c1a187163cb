//! The matrix of guests.

use std::process::Command;

use super::image::Image;
use crate::shell::{Need, command};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

impl Arch {
    fn pick<T>(self, x86_64: T, arm64: T) -> T {
        if self == Self::X86_64 { x86_64 } else { arm64 }
    }

    pub fn is_native(self) -> bool {
        std::env::consts::ARCH == self.pick("x86_64", "aarch64")
    }

    pub fn debian(self) -> &'static str {
        self.pick("amd64", "arm64")
    }

    pub fn triple(self) -> &'static str {
        self.pick("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu")
    }

    pub fn qemu(self) -> Need {
        self.pick(
            Need("qemu-system-x86_64", "qemu-system-x86"),
            Need("qemu-system-aarch64", "qemu-system-arm"),
        )
    }

    /// A C compiler for another host to build with, and its C library.
    pub fn compiler(self) -> [Need; 2] {
        self.pick(
            [
                Need("x86_64-linux-gnu-gcc", "gcc-x86-64-linux-gnu"),
                Need("/usr/x86_64-linux-gnu/lib/libc.a", "libc6-dev-amd64-cross"),
            ],
            [
                Need("aarch64-linux-gnu-gcc", "gcc-aarch64-linux-gnu"),
                Need("/usr/aarch64-linux-gnu/lib/libc.a", "libc6-dev-arm64-cross"),
            ],
        )
    }

    /// Where programs look for the dynamic loader.
    pub fn loader(self) -> &'static str {
        self.pick("lib64/ld-linux-x86-64.so.2", "lib/ld-linux-aarch64.so.1")
    }
}

pub struct Guest {
    pub name: &'static str,
    pub arch: Arch,
    /// The kernel's series and Debian's flavour of it. The newest such package is used.
    pub series: &'static str,
    pub flavour: &'static str,
    qemu_args: &'static str,
    pub test_args: &'static str,
}

const ORDINARY: Guest = Guest {
    name: "6.12",
    arch: Arch::X86_64,
    series: "6.12",
    flavour: "cloud",
    qemu_args: "-smp 2",
    test_args: "--test-threads 1 --include-ignored --skip host:: --skip pmu:: --skip recordings::",
};

pub const GUESTS: [Guest; 6] = [
    Guest {
        name: "6.1",
        series: "6.1",
        ..ORDINARY
    },
    ORDINARY,
    Guest {
        name: "6.12-rt",
        flavour: "rt",
        ..ORDINARY
    },
    Guest {
        name: "16-cpus",
        qemu_args: "-smp 16",
        ..ORDINARY
    },
    Guest {
        name: "arm64",
        arch: Arch::Arm64,
        ..ORDINARY
    },
    // With `-icount` the emulated PMU counts instructions exactly, but on one CPU only.
    Guest {
        name: "arm64-pmu",
        arch: Arch::Arm64,
        qemu_args: "-smp 1 -icount shift=0",
        test_args: "--test-threads 1 --include-ignored pmu::",
        ..ORDINARY
    },
];

impl Guest {
    pub fn qemu(&self, image: &Image) -> Command {
        let common =
            "-accel tcg -m 2G -nic none -no-reboot -display none -monitor none -serial stdio";
        let machine = self.arch.pick("-cpu max", "-M virt -cpu cortex-a57");
        let words = [common, machine, self.qemu_args]
            .into_iter()
            .flat_map(str::split_whitespace);
        let mut qemu = command(self.arch.qemu().0, words);
        qemu.arg("-kernel").arg(&image.kernel);
        qemu.arg("-initrd").arg(&image.initramfs);
        // An emulated TSC is steady, and the HPET that the kernel would fall back to is very slow.
        let console = self
            .arch
            .pick("console=ttyS0 tsc=reliable", "console=ttyAMA0");
        qemu.arg("-append")
            .arg(format!("{console} loglevel=2 panic=-1 mitigations=off"));
        qemu
    }
}
