//! What a flag turns on. Each has the functions that the hooks call, and any programs that only it needs.

mod attachment;
pub mod blame;
mod connections;
pub mod counters;
mod disks;
pub mod event_log;
mod go;
mod objects;
mod python;
pub mod requests;
mod sample;
mod services;
mod socket_events;
mod socket_scan;
pub mod stacks;
mod v8;
pub mod wait_context;
pub mod waker;
pub mod watchdog;
