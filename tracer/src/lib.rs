//! Where each process's time went, and who took it.

pub mod counter;
mod sys;
