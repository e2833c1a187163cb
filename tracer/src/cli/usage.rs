//! The error for flags that don't go together.

/// Wrong usage that shows only after parsing. It exits with status 2, as clap's errors do.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
