//! What this machine's own files say of it.

pub mod cgroup;
pub mod perf_policy;
