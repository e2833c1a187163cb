//! The only unsafe code in userspace.

pub(crate) mod perf;
pub(crate) mod pfm;
pub(crate) mod ring;
