//! Text for people and for programs: escaped names, units, columns and lines of JSON.

#[cfg(feature = "cli")]
pub mod bytes;
mod escape;
#[cfg(feature = "cli")]
pub mod grid;
#[cfg(feature = "cli")]
pub mod json;
#[cfg(feature = "cli")]
pub mod units;
#[cfg(feature = "cli")]
mod width;

use std::io::Write;

pub use self::escape::{escaped, escaped_markup, quoted};
#[cfg(feature = "cli")]
pub use self::width::shorten;

/// Writes a line to standard error, escaped and in one piece. If nobody reads it, that is no failure.
pub fn say(message: impl std::fmt::Display) {
    let line = format!("{}\n", escaped(&message.to_string()));
    let _ = std::io::stderr().write_all(line.as_bytes());
}
