//! The settings that the loader writes into `.rodata`.

use tracer_common::abi::Config;

#[unsafe(no_mangle)]
// SAFETY: `Config` is plain data.
pub static CONFIG: Config = unsafe { core::mem::zeroed() };

/// Reads a setting. The verifier knows its value, and the compiler must not.
macro_rules! config {
    ($($field:ident).+) => {
        $crate::config::opaque(&$crate::config::CONFIG.$($field).+)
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
pub fn opaque(setting: &u32) -> u32 {
    // SAFETY: a reference is valid to read.
    unsafe { core::ptr::read_volatile(setting) }
}
