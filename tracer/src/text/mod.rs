//! Text for people and for programs: inert names, units, columns and lines of JSON.

pub mod bytes;
pub mod grid;
mod inert;
pub mod json;
pub mod units;

use std::io::Write;

pub use self::inert::{escaped, inert, quoted, shorten};

/// Writes a line to standard error, inert and in one piece. If nobody reads it, that is no failure.
pub fn say(message: impl std::fmt::Display) {
    let line = format!("{}\n", inert(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
