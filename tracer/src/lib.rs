//! Where each process's time went, and who took it.

pub mod counter;
#[cfg(fuzzing)]
pub mod fuzz;
mod source;
mod sys;
pub mod tracepoint;
