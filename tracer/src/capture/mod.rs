//! The format of `why --capture`: all that the analysis was told, and the names that it can ask for.
//!
//! A file is a header and *blocks*, and is a valid zstd stream. Each block holds whole records, in postcard's encoding.

mod blocks;
mod check;
mod limits;
mod names;
mod output;
mod reader;
#[cfg(test)]
pub mod sample;
#[cfg(test)]
mod tests;
mod wire;
mod writer;

pub use self::blocks::is_capture;
#[cfg(any(test, fuzzing))]
pub use self::blocks::of_records;
pub use self::reader::Capture;
pub use self::wire::Start;
pub use self::writer::Writer;
