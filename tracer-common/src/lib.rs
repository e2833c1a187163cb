//! The layout of tracer's kernel maps, and the state machine that fills them.
//!
//! The eBPF hooks, the `perf.data` importer and the property tests all call the same transitions.
//! This crate is internal to `tracer`, which pins its exact version: it has no stable interface.
#![no_std]

pub mod abi;
pub mod blame;
mod cpu;
mod cursor;
mod ledger;
pub mod snapshot;
pub mod stacks;
mod state;
mod totals;

pub use cpu::{CpuLedger, CpuState, CpuTotals};
pub use cursor::{CpuCursor, Cursor};
pub use ledger::{Ledger, QuotaMark, Witness};
pub use snapshot::Window;
pub use state::State;
pub use totals::{BUCKETS, Totals, Usage, bucket_bound_ns, bucket_of};
