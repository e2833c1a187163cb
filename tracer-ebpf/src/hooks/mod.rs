//! The programs that are always loaded.

mod lifecycle;
mod requests;
mod scheduler;
