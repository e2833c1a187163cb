//! Turns the hooks' samples into stacks, for `profile`, `offcpu`, `why` and `run` alike.

mod frames;
mod mappings;
mod only_profile;
mod rounds;
mod samples;
mod standing;
mod upkeep;

pub use frames::Frames;
pub use only_profile::OnlyProfile;
pub use samples::{Keeper, Samples};
