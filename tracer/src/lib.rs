//! Where each process's time went, and who took it.
//!
//! Most of this crate is the `tracer` command. Programs can use [`counter`] to measure their own code,
//! and [`tracepoint`] to read the kernel's events. For those two alone, turn off the default feature `cli`.

// The modules that the library shares with the command have parts that only the command uses.
#![cfg_attr(not(feature = "cli"), allow(dead_code, unused_imports, unused_macros))]

#[cfg(feature = "cli")]
use {tracer_analysis as analysis, tracer_model as model};

#[cfg(feature = "cli")]
mod capture;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
pub mod counter;
#[cfg(feature = "cli")]
mod disasm;
#[cfg(feature = "cli")]
mod dump;
#[cfg(feature = "cli")]
mod export;
#[cfg(fuzzing)]
pub mod fuzz;
mod host;
mod input;
mod perf;
#[cfg(feature = "cli")]
mod render;
#[cfg(feature = "cli")]
mod sink;
#[cfg(feature = "cli")]
mod source;
#[cfg(feature = "cli")]
mod stack;
#[cfg(feature = "cli")]
mod store;
mod sys;
mod text;
pub mod tracepoint;
#[cfg(feature = "cli")]
mod tui;
#[cfg(feature = "cli")]
mod worker;
