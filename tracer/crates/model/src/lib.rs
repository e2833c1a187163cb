//! The ledger in memory: intervals and their rows. No I/O.

#![forbid(unsafe_code)]

mod blame;
mod by;
mod cgroup;
mod column;
mod count;
pub mod event;
pub mod explanation;
mod family;
mod field;
mod figures;
pub mod frame;
mod health;
mod histogram;
mod id;
mod input;
mod interval;
mod placement;
mod pod;
mod profile;
mod quota;
mod row;
mod selection;
mod service;
mod shortage;
pub mod slow;
pub mod tree;
mod unnamed;
mod window;

pub use blame::{Blame, Cause, Reason, SLEEP_KINDS, Shares};
pub use by::By;
pub use cgroup::Cgroup;
pub use column::{Column, Shown};
pub use count::{Counters, ScaledCount, add_counters};
pub use family::{Family, Kin, Tie};
pub use field::{Field, Unit};
pub use figures::Figures;
pub use frame::{Binary, Frame, Lack, Layer, SourceLine, Symbol, no_stack};
pub use health::{Health, Lost};
pub use histogram::Histogram;
pub use id::{Name, Pid, Tid};
pub use input::{InputStats, TimeRange};
pub use interval::{Cpu, Detours, Interval, Origin, OwnCost, Pressure};
pub use placement::Placement;
pub use pod::{PodName, PodPattern};
pub use profile::{Profile, Sleeper, Spans, Stack, StackId, scale};
pub use quota::{Quota, cpus_in_words};
pub use row::{Group, Process, ProcessKey, Thread, ThreadState};
pub use selection::{Selection, SortKey};
pub use service::{Requests, Service};
pub use shortage::{MemoryLimit, Shortage};
pub use unnamed::UnnamedFile;
pub use window::TimeFilter;
