//! Pure functions from the model to the model: select, group, sort, fold, total, compare and diagnose.

#![forbid(unsafe_code)]

use tracer_model as model;

mod accumulator;
mod builder;
mod diff;
pub mod findings;
mod fold;
mod function_changes;
mod gather;
mod history;
mod idle_parent;
mod join;
mod lineage;
mod order;

mod select;
mod services;
mod summary;
pub mod thresholds;
mod timeline;
mod tree;
pub mod waits;

pub use accumulator::Accumulator;
pub use builder::{Report, ReportBuilder};
pub use diff::{Change, Diff, ServiceChange, ServiceSide};
pub use fold::{Fold, Folds};
pub use function_changes::{FunctionChange, is_real_change};
pub use gather::{Part, Role, gather, is_batch};
pub use history::{History, HostHistory, Member, Place, Track};
pub use idle_parent::{IdleParent, IdleParents};
pub use lineage::Lineage;
pub use order::{Ranked, arrange, group, group_with, sort};
pub use select::{drop_idle, narrow, narrow_groups, select_ids, select_profile, select_slow};
pub use services::by_listener;
pub use summary::{Folding, Summary};
pub use timeline::TimelineEntry;
pub use tree::Tree;
