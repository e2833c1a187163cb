//! What this machine's own files say of it.

pub mod cgroup;
