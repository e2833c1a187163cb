//! Pure functions from the model to the model: select, group, sort, fold, total, compare and diagnose.

mod accumulator;
mod diff;
mod digest;
pub mod findings;
mod fold;
mod history;
mod idle_parent;
mod lineage;
mod moment;
mod order;
mod party;
mod select;
mod summary;
mod tree;

pub use accumulator::Accumulator;
pub use diff::{Change, Diff};
pub use digest::{Digest, Report};
pub use fold::{Fold, Folds};
pub use history::{History, Slice};
pub use idle_parent::{IdleParent, IdleParents};
pub use lineage::Lineage;
pub use moment::Moment;
pub use order::{Ranked, arrange, group, group_with, sort};
pub use party::{Part, Party, Role, gather, is_batch};
pub use select::{drop_idle, narrow, narrow_groups, select_ids};
pub use summary::{Folding, Summary};
pub use tree::Tree;
