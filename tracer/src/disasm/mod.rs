//! The instructions that a branch trace ran.
//!
//! `stacks` and `aux_trace` turn branches into spans of addresses. `code` finds each span's file
//! and disassembles it, which makes it a range.

mod aux_trace;
mod binary;
mod code;
mod engine;
mod filter;
mod flow;
mod impatient;
mod notes;
pub(crate) mod script_line;
mod search;
mod source_lines;
mod span;
mod stacks;
mod summary;
mod walk;

pub(crate) use self::code::{Block, Instruction, Range};
pub(crate) use self::filter::Filter;
pub(crate) use self::search::SearchPaths;
pub(crate) use self::walk::{Options, Walk};
