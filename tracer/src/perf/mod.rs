//! perf's records, from a ring or from a file that perf or simpleperf made.

pub mod attr;
pub mod bytes;
pub mod catalog;
pub mod format;
pub mod generic;
mod header;
mod inflater;
pub mod maps;
pub mod metadata;
mod part;
pub mod queue;
mod reader;
pub mod record;
pub mod rings;
pub mod same_boot;
mod sample;
#[cfg(feature = "cli")]
pub mod sched;
#[cfg(feature = "cli")]
pub mod tasks;

pub(crate) use reader::Reader;
