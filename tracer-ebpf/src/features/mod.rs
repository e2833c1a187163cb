//! What a flag turns on. Each has the functions that the hooks call, and any programs that only it needs.

mod attachment;
pub mod blame;
mod connections;
pub mod connects;
pub mod counters;
mod disks;
pub mod event_log;
pub mod exchanges;
mod go;
mod lookups;
mod memory_cache;
mod objects;
mod python;
mod sample;
mod services;
mod socket_events;
mod socket_scan;
pub mod stacks;
mod transit;
mod v8;
pub mod wait_context;
pub mod waker;
pub mod watchdog;
