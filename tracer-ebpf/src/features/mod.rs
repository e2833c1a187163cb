//! What a flag turns on. Each has the functions that the hooks call, and any programs that only it needs.

pub mod blame;
pub mod counters;
mod disks;
pub mod errands;
pub mod event_log;
mod objects;
mod python;
mod sample;
pub mod stacks;
pub mod vigil;
pub mod waker;
