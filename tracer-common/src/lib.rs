//! The layout of tracer's kernel maps, and the state machine that fills them.
//!
//! The eBPF hooks, the `perf.data` importer and the property tests all call the same transitions.
//! This crate is internal to `tracer`, which pins its exact version: it has no stable interface.
#![no_std]

pub mod abi;
pub mod blame;
pub mod buckets;
pub mod call;
mod cpu;
pub mod event_log;
pub mod exchange;
pub mod go;
pub mod layout;
mod ledger;
pub mod memory;
pub mod python;
pub mod requests;
pub mod snapshot;
pub mod stacks;
mod state;
mod totals;
mod tracker;
pub mod v8;
pub mod watchdog;

pub use cpu::{CpuLedger, CpuState, CpuTotals};
pub use ledger::{Ledger, QuotaMark, TaskContext};
pub use snapshot::Window;
pub use state::State;
pub use totals::{BUCKETS, Totals, Usage, bucket_bound_ns, bucket_of};
pub use tracker::{CpuDeltaTracker, DeltaTracker};
