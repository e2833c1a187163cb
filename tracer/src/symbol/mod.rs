//! Turns addresses into stacks and names. An address with no symbol never gets the nearest name.

mod demangle;
mod module;
mod table;
mod unwind;

pub use demangle::demangle;
pub use module::{Modules, build_id, open_regular, within};
pub use table::SymbolTable;
pub use unwind::{StackMemory, Unwinder};
