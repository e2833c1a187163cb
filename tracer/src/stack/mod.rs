//! Turns addresses into stacks and names. An address with no symbol never gets the nearest name.

mod demangle;
mod elf;
mod frame;
mod locate;
mod module;
mod namer;
mod table;
mod unwind;

pub use demangle::demangle;
pub use elf::{Segments, build_id, open_regular, symbolizer, within};
pub use frame::{Frame, Frames};
pub use locate::Locator;
use module::Modules;
pub use namer::Namer;
use table::SymbolTable;
pub use unwind::{StackMemory, Unwinder};
