//! What is asked of a recording's profile.

use std::path::PathBuf;
use std::time::SystemTime;

use crate::model::Field;

pub(crate) struct Options {
    pub states: Vec<Field>,
    /// Only waits that are longer than this.
    pub min_ns: u64,
    pub with_kernel: bool,
    pub with_user: bool,
    /// perf's build-id cache.
    pub cache: Option<PathBuf>,
    /// When the recording was last written to, if it is a file.
    pub written: Option<SystemTime>,
}

impl Options {
    pub fn wants_run(&self) -> bool {
        self.states.contains(&Field::Run)
    }

    pub fn wants_waits(&self) -> bool {
        self.states.iter().any(|&state| state != Field::Run)
    }
}
