//! Reads the kernel's structures. Nothing here knows of slots or ledgers.

pub mod block;
pub mod cgroup;
pub mod context;
pub mod file;
pub mod lock;
pub mod process;
pub mod quota;
pub mod read;
pub mod site;
pub mod sleep;
pub mod socket;
pub mod stream;
pub mod task;
pub mod tcp;
