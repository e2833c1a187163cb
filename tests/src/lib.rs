//! The harness of the end-to-end tests: it starts tracer and workloads, and asks the kernel for the truth.

pub mod background;
pub mod binutils;
pub mod bpf;
pub mod browser;
pub mod countable;
pub mod day;
pub mod disk;
pub mod dump;
pub mod host;
mod invariants;
pub mod link;
pub mod machine;
pub mod oracle;
pub mod pod;
pub mod postgres;
pub mod profile;
pub mod prometheus;
pub mod recording;
pub mod redis;
pub mod scene;
pub mod score;
pub mod slow;
pub mod terminal;
pub mod tiers;
mod timing;
pub mod tools;
pub mod tracer;
pub mod why;
pub mod workload;

pub use dump::{Row, assert_near, rows_of, total};
pub use machine::{exclusive, is_guest, skip};
pub use timing::{
    assert_time_near, assert_time_near_on_host, assert_time_over, assert_timing,
    assert_unless_delayed,
};
pub use tracer::{Tracer, one_line};
pub use workload::Workload;

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;
