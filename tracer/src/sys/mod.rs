//! The only unsafe code in this crate.

pub(crate) mod bpf;
pub(crate) mod descriptors;
pub(crate) mod heap;
pub(crate) mod perf;
pub(crate) mod pfm;
#[cfg(feature = "cli")]
pub(crate) mod process;
#[cfg(feature = "cli")]
pub(crate) mod readiness;
pub(crate) mod reading;
pub(crate) mod ring;
pub(crate) mod shared;
