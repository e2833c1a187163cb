//! The settings that the loader fills in.

use tracer_common::abi::{Mode, placeholder};
use tracer_common::call::SYSCALLS;

/// The `Call` of each system call.
#[unsafe(no_mangle)]
pub static CALLS: [u8; SYSCALLS] = [0; SYSCALLS];

/// Reads a setting. The verifier knows its value, and the compiler must not.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::config::setting::<{ core::mem::offset_of!(tracer_common::abi::Config, $($field).+) as u32 }>()
    };
}

/// Reads an offset or a constant of the running kernel.
macro_rules! layout {
    ($($field:ident).+) => {
        $crate::config::config!(layout.$($field).+)
    };
}

pub(crate) use {config, layout};

#[inline(always)]
pub fn mode() -> Mode {
    Mode(config!(mode))
}

/// The loader puts the value in the instruction itself, which spares each use a load.
#[inline(always)]
pub fn setting<const OFFSET: u32>() -> u32 {
    let value;
    // SAFETY: the instruction only sets its register.
    unsafe {
        core::arch::asm!(
            "{value} = {placeholder}",
            value = out(wreg) value,
            placeholder = const placeholder::SETTING + OFFSET,
            options(nomem, nostack),
        );
    }
    value
}
