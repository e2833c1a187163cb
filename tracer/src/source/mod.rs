//! Where the model comes from.

pub(crate) mod perf;
