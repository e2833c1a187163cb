//! Pure functions from the model to the model: select, group, sort and fold.

mod fold;
mod order;
mod select;
mod summary;

pub use fold::{Fold, Folds};
pub use order::{Ranked, arrange, group, sort};
pub use select::{narrow, select_ids};
pub use summary::Summary;
