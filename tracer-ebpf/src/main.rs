//! The kernel side: hooks that read the scheduler's structures and call the state machine.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

#[cfg_attr(feature = "old-kernels", path = "atomic_old.rs")]
mod atomic;
mod blame;
mod cgroup;
mod config;
mod counters;
mod cpu;
mod lifecycle;
mod maps;
mod quota;
mod requests;
mod sample;
mod scheduler;
mod slot;
mod stacks;
mod task;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses a program that can get here.
    loop {}
}
