//! One frame of a stack, from a live sample or a recorded one.

use std::rc::Rc;

use crate::model::Name;
use crate::perf::maps::MappedFile;

/// A mapped file, and an offset in it.
pub type Place = (Rc<MappedFile>, u64);

/// The thread whose stack is walked.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub pid: u32,
    /// Its files are reached through this, since the leader may have exited.
    pub tid: u32,
    /// When its process started, since boot, or 0 in a recording.
    pub start_ns: u64,
}

/// `is_return` marks a return address. The call is the instruction before it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Frame {
    Named(Name),
    Kernel {
        address: u64,
        place: Option<Place>,
        is_return: bool,
    },
    File {
        place: Place,
        is_return: bool,
    },
    /// In memory that no file backs. `map` is its process's place in the list of JIT maps.
    Jit {
        map: Option<u32>,
        address: u64,
        is_return: bool,
    },
    Python {
        function: Rc<PythonFunction>,
        line: u32,
    },
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PythonFunction {
    pub name: String,
    pub file: String,
}

impl Frame {
    pub fn is_in_kernel(&self) -> bool {
        matches!(self, Self::Kernel { .. })
    }
}
