//! Where each process's time went, and who took it.
//!
//! Most of this crate is the `tracer` command. Programs can use [`counter`] to measure their own code,
//! and [`tracepoint`] to read the kernel's events.

mod analysis;
#[doc(hidden)]
pub mod cli;
pub mod counter;
mod disasm;
mod events;
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod model;
mod output;
mod source;
mod stat;
mod store;
mod symbol;
mod sys;
pub mod tracepoint;
mod tui;

use std::io::Write;

/// Writes a line to standard error, inert and in one piece. If nobody reads it, that is no failure.
fn say(message: impl std::fmt::Display) {
    let line = format!("{}\n", output::text::inert(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
