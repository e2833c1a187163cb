//! Turns addresses into stacks and names. An address with no symbol never gets the nearest name.

mod demangle;
mod elf;
mod module;
mod table;
mod unwind;

pub use demangle::demangle;
pub use elf::{Segments, build_id, open_regular, symbolizer, within};
pub use module::Modules;
pub use table::SymbolTable;
pub use unwind::{StackMemory, Unwinder};
