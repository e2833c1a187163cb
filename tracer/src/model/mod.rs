//! The ledger in memory: intervals and their rows. No I/O.

mod blame;
mod column;
mod count;
pub mod event;
pub mod explanation;
mod family;
mod field;
mod figures;
mod health;
mod histogram;
mod input;
mod interval;
mod placement;
mod profile;
mod quota;
mod row;
mod selection;
mod shortage;
pub mod tree;
mod window;

pub use blame::{Blame, Cause, Reason, SLEEP_KINDS, Shares};
pub use column::{Column, Shown};
pub use count::{Counters, ScaledCount, add_counters};
pub use family::{Family, Kin, Tie};
pub use field::{Field, Unit};
pub use figures::Figures;
pub use health::{Health, Lost};
pub use histogram::Histogram;
pub use input::{InputStats, TimeRange};
pub use interval::{Cpu, Detours, Interval, Origin, OwnCost, Pressure};
pub use placement::Placement;
pub use profile::{
    Layer, Legend, Profile, Sleeper, Spans, Stack, StackId, UnnamedFile, no_stack, scale,
};
pub use quota::Quota;
pub use row::{Group, Name, Pid, Process, ProcessKey, Thread, ThreadState, Tid};
pub use selection::{By, Selection, SortKey};
pub use shortage::{MemoryLimit, Shortage};
pub use window::TimeFilter;
