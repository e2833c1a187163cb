//! The kernel side: hooks that read the scheduler's structures and call the state machine.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[cfg_attr(feature = "old-kernels", path = "atomic_old.rs")]
mod atomic;
mod config;
mod cpu;
mod features;
mod hooks;
mod kernel;
mod maps;
mod slot;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
