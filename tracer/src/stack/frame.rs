//! One frame of a stack, from a live sample or a recorded one.

use std::rc::Rc;

use crate::model::{Layer, Name};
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
    pub layer: Layer,
}

impl Frame {
    pub fn is_in_kernel(&self) -> bool {
        matches!(self, Self::Kernel { .. })
    }

    pub fn layer(&self) -> Layer {
        const SYSTEM_FILES: [&str; 6] =
            ["libc.", "libc-", "ld-", "libpthread", "libstdc++", "[vdso"];
        match self {
            Self::Kernel { .. } => Layer::Kernel,
            Self::Python { function, .. } => function.layer,
            Self::File { place, .. } => {
                let name = place.0.last_path().file_name().unwrap_or_default();
                let is_named = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
                match SYSTEM_FILES.iter().any(is_named) {
                    true => Layer::System,
                    false => Layer::Program,
                }
            }
            Self::Named(_) | Self::Jit { .. } => Layer::Program,
        }
    }
}
