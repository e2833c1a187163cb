//! Where each process's time went, and who took it.
//!
//! Most of this crate is the `tracer` command. Programs can use [`counter`] to measure their own code,
//! and [`tracepoint`] to read the kernel's events.

mod analysis;
#[doc(hidden)]
pub mod cli;
pub mod counter;
mod dump;
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod input;
mod model;
mod perf;
mod render;
mod sink;
mod source;
mod stack;
mod store;
mod sys;
mod text;
pub mod tracepoint;
mod tui;
