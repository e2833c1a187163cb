//! The kernel's pressure stall information, PSI.

use std::fs;

pub const OFF: &str = "the kernel marks memory stalls only while PSI is on: build it with CONFIG_PSI, and boot it with psi=1";

/// The name and the reason of what `memory_stall_ns` lacks on some kernels.
pub const ONLY_RECLAIM: (&str, &str) = (
    "memory_stall_on_cpu",
    "this kernel can't trace functions (fentry), so memory stalls leave out the CPU's part of a refault or a swap-in, \
     which is all of one from zram",
);

pub fn is_on() -> bool {
    stalled_ns("memory").is_some()
}

/// For how long since boot some thread has waited for `cpu`, `memory` or `io`.
pub fn stalled_ns(resource: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/pressure/{resource}")).ok()?;
    let (_, total_us) = text.lines().next()?.split_once("total=")?;
    total_us.parse::<u64>().ok()?.checked_mul(1000)
}
