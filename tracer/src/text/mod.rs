//! Text for people and for programs: inert names, units, columns and lines of JSON.

#[cfg(feature = "cli")]
pub mod bytes;
#[cfg(feature = "cli")]
pub mod grid;
mod inert;
#[cfg(feature = "cli")]
pub mod json;
#[cfg(feature = "cli")]
pub mod units;
#[cfg(feature = "cli")]
mod width;

use std::io::Write;

pub use self::inert::{escaped, inert, quoted};
#[cfg(feature = "cli")]
pub use self::width::shorten;

/// Writes a line to standard error, inert and in one piece. If nobody reads it, that is no failure.
pub fn say(message: impl std::fmt::Display) {
    let line = format!("{}\n", inert(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
