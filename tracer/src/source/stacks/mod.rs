//! Turns the hooks' samples into stacks, for `profile`, `offcpu`, `why` and `run` alike.

mod frames;
mod mappings;
mod samples;
mod standing;
mod upkeep;

pub use frames::Frames;
pub use samples::{Keeper, Samples};
pub use standing::OnlyProfile;
