//! Turns the hooks' samples into stacks, for `profile`, `offcpu`, `why` and `run --slow` alike.

mod frames;
mod mappings;
mod samples;

pub use frames::Frames;
pub use samples::{Keeper, Samples};
