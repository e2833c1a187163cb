//! The most that a capture may hold. The writer keeps to these, and the reader refuses a file that is past them.

pub const MAX_DAYS: u64 = 30;
pub const MAX_LENGTH_NS: u64 = MAX_DAYS * 86_400 * 1_000_000_000;
/// Of each kind: texts, frames, stacks, objects, requests' ids and locks' owners.
pub const MAX_ENTRIES: usize = 1 << 22;
pub const MAX_TEXT_BYTES: usize = 32 << 10;
pub const MAX_STACK_FRAMES: usize = 8192;
/// Of the names of one stack's frames.
pub const MAX_STACK_BYTES: usize = 4 << 20;
/// How many threads may have one tid in one interval.
pub const MAX_NAMESAKES: usize = 4096;
