//! Turns the model into tables, sentences, JSON, CSV, HTML and flame graphs.

pub mod csv;
pub mod diff;
pub mod disasm;
pub mod dumps;
pub mod episodes;
pub mod events;
pub mod figures;
pub mod findings;
pub mod html;
pub mod losses;
pub mod machine;
pub mod process_group;
pub mod profile;
pub mod report;
pub mod services;
pub mod stat;
pub mod table;
#[cfg(test)]
mod tests;
pub mod timeline;
pub mod why;

/// How many rows a table has without `--top`.
pub const DEFAULT_TOP: usize = 20;
