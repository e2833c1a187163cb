//! Follows each wait in an episode to its cause, and sums the paths in a tree.

mod chains;
mod claims;
mod collector;
mod culprits;
mod gil;
mod jobs;
mod key;
mod lanes;
pub mod naming;
mod network;
mod route;
mod steps;
mod tally;
mod tasks;
mod trail;
mod tree;
mod wakers;
mod walk;

pub use self::chains::Chains;
pub use self::jobs::Jobs;
pub use self::key::{Key, ROOT};
pub use self::route::Leg;
pub use self::steps::step_of;
pub use self::tally::Members;
pub use self::tree::{Node, Tree};
