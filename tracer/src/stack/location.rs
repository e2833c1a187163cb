//! One frame of a stack before it has a name, from a live sample or a recorded one.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::module::FileId;
use crate::model::{Frame, Layer};
use crate::perf::maps::MappedFile;

/// A mapped file, and an offset in it.
pub type Place = (Rc<MappedFile>, u64);

/// The thread whose stack is walked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Owner {
    pub pid: u32,
    /// Its files are reached through this, since the leader may have exited.
    pub tid: u32,
    /// When its process started, since boot, or 0 in a recording.
    pub start_ns: u64,
}

/// What a frame's address stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Position {
    Instruction,
    /// The call is the instruction before it.
    Return,
    /// Any instruction of the function that starts there.
    Function,
}

impl Position {
    pub fn of(is_return: bool) -> Self {
        if is_return {
            Self::Return
        } else {
            Self::Instruction
        }
    }

    /// An address within the instruction that `address` stands for.
    pub fn instruction(self, address: u64) -> u64 {
        address.wrapping_sub((self == Self::Return).into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    /// An interpreter's frame, or a mark such as `[signal]`.
    Named(Frame),
    Kernel {
        address: u64,
        place: Option<Place>,
        position: Position,
    },
    /// `file` is what was at that path then, if it could be opened.
    File {
        place: Place,
        file: Option<FileId>,
        position: Position,
    },
    /// In memory that no file backs. `map` is the number of its process's JIT map.
    Jit {
        map: Option<u64>,
        address: u64,
        position: Position,
    },
}

impl Location {
    pub fn mark(text: &str) -> Self {
        Self::Named(text.into())
    }

    pub fn is_in_kernel(&self) -> bool {
        matches!(self, Self::Kernel { .. })
    }

    pub fn is_interpreted(&self) -> bool {
        matches!(self, Self::Named(frame) if frame.is_interpreted())
    }

    pub fn layer(&self) -> Layer {
        const SYSTEM_FILES: [&str; 6] =
            ["libc.", "libc-", "ld-", "libpthread", "libstdc++", "[vdso"];
        match self {
            Self::Kernel { .. } => Layer::Kernel,
            Self::Named(frame) => frame.layer(),
            Self::File { place, .. } => {
                let name = place.0.last_path().file_name().unwrap_or_default();
                let is_named = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
                match SYSTEM_FILES.iter().any(is_named) {
                    true => Layer::System,
                    false => Layer::Program,
                }
            }
            Self::Jit { .. } => Layer::Program,
        }
    }
}
