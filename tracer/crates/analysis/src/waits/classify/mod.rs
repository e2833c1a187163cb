//! Tells the waits in which a thread has no work from those that hold its work up.

mod classifier;
mod election;
mod evidence;
mod stats;

pub use self::classifier::{Classifier, Rules};
pub use self::evidence::Fresh;
pub use self::stats::WaitStack;
