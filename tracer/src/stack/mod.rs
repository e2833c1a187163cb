//! Turns addresses into stacks and names. An address in a file never gets the name of a symbol that ends before it.
//!
//! A [`Walker`] makes frames while their process lives, [`Stacks`] keeps them, and [`Names`] names them.

mod call_frames;
mod debug_file;
mod demangle;
mod elf;
mod frame;
mod go;
mod jit;
mod kernel;
mod locate;
mod module;
mod modules;
mod names;
pub mod python;
mod registers;
mod rule;
mod runtime;
mod stacks;
mod symbols;
mod walker;

pub use demangle::demangle;
pub use elf::Segments;
pub use frame::{Frame, Owner};
pub use locate::Locator;
pub use modules::Origin;
pub use names::{Names, Trim};
pub use registers::{Arch, Registers};
pub use stacks::Stacks;
pub use symbols::symbolizer;
pub use walker::{StackCopy, Walk, Walker};

pub use crate::model::StackId;
