//! One frame of a stack, from a live sample or a recorded one.

use std::rc::Rc;

use crate::model::Name;
use crate::perf::maps::{FileKind, MappedFile, Maps};

/// A mapped file, and an offset in it.
pub type Place = (Rc<MappedFile>, u64);
/// A pid, and when the process started.
pub type ProcessId = (u32, u64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    Named(Name),
    Kernel {
        address: u64,
        place: Option<Place>,
    },
    User {
        address: u64,
        place: Option<Place>,
    },
    /// In memory that no file backs. Its name is looked up at the end, when the JIT's map is whole.
    Jit {
        process: ProcessId,
        address: u64,
    },
}

/// Innermost first.
pub type Frames = Rc<[Frame]>;

impl Frame {
    pub fn user(maps: &Maps, pid: u32, address: u64) -> Self {
        Self::User {
            address,
            place: place(maps, pid, address),
        }
    }

    /// For an address from a call chain, which may be the kernel's.
    pub fn at(maps: &Maps, pid: u32, address: u64) -> Self {
        let place = place(maps, pid, address);
        match (place.as_ref()).map_or(address >> 63 != 0, |(file, _)| file.kind != FileKind::User) {
            true => Self::Kernel { address, place },
            false => Self::User { address, place },
        }
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self, Self::Kernel { .. })
    }
}

fn place(maps: &Maps, pid: u32, address: u64) -> Option<Place> {
    let mapping = maps.find(pid, address)?;
    Some((mapping.file.clone(), mapping.offset_of(address)))
}
