//! What a flag turns on. Each has the functions that the hooks call, and any programs that only it needs.

pub mod blame;
pub mod counters;
mod disks;
pub mod event_log;
mod objects;
mod python;
mod sample;
pub mod stacks;
pub mod wait_context;
pub mod waker;
pub mod watchdog;
