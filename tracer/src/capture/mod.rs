//! The format of `why --capture`: all that the analysis was told, and the names that it can ask for.
//!
//! A file is a header and *blocks*, and is a valid zstd stream. Each block holds whole records, in postcard's encoding.

mod blocks;
mod check;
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

const MAX_DAYS: u64 = 30;
const MAX_LENGTH_NS: u64 = MAX_DAYS * 86_400 * 1_000_000_000;
/// Of each kind: texts, frames, stacks, objects, requests' ids and locks' owners.
const MAX_ENTRIES: usize = 1 << 22;
const MAX_TEXT_BYTES: usize = 32 << 10;
const MAX_STACK_FRAMES: usize = 8192;
/// Of the names of one stack's frames.
const MAX_STACK_BYTES: usize = 4 << 20;
/// How many threads may have one tid in one interval.
const MAX_NAMESAKES: usize = 4096;
