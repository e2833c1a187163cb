//! What this machine's own files say of it.

pub mod cgroup;
pub mod clock;
pub mod cpus;
#[cfg(feature = "cli")]
pub mod memory;
pub mod perf_policy;
#[cfg(feature = "cli")]
pub mod pressure;
#[cfg(feature = "cli")]
pub mod process;
pub mod task;
pub mod tracefs;
