//! The architectures that tracer is built and tested for.

use crate::shell::Need;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arch {
    X86_64,
    Arm64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Arm64];

    pub fn native() -> Self {
        if Self::Arm64.is_native() {
            Self::Arm64
        } else {
            Self::X86_64
        }
    }

    pub fn pick<T>(self, x86_64: T, arm64: T) -> T {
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
