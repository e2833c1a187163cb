//! What is known of one ELF file that is held. Reading more of it is a worker's job.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::debug_file::DebugFile;
use super::elf::{Elf, Segments, Store};
use crate::model::Name;
use crate::worker::{PathFd, Subject};

pub const OVERWRITTEN: &str = "it was overwritten during the profile";
/// Debug data that could not be read is tried again after this long. There may be more memory by then.
const DWARF_RETRY: Duration = Duration::from_mins(10);

/// Tells a file from any other, and from itself after it was written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
    size: u64,
    written: (i64, i64),
}

impl FileId {
    pub fn of(file: &File) -> io::Result<Self> {
        let status = file.metadata()?;
        Ok(Self {
            device: status.dev(),
            inode: status.ino(),
            size: status.size(),
            written: (status.mtime(), status.mtime_nsec()),
        })
    }

    pub fn subject(self) -> Subject {
        Subject::new(self, self.device)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Module {
    pub(super) id: FileId,
    pub(super) file: PathFd,
    /// Where it was, and the roots in which the files that it names are looked for.
    pub(super) path: OsString,
    pub(super) roots: Vec<PathFd>,
    pub(super) segments: Segments,
    pub(super) debug_file: DebugFile,
    /// The runtimes that it holds, by name, each with what it has noted of the file.
    pub(super) runtimes: BTreeMap<String, Vec<u8>>,
    pub(super) has_debug_frame: bool,
    pub(super) entry: u64,
    /// The stubs through which it calls other files.
    pub(super) stubs: Vec<Range<u64>>,
    /// Why its debug data could not be read, and when that was tried.
    #[serde(skip)]
    pub(super) last_dwarf_failure: RefCell<Option<(Name, Instant)>>,
    /// Set once a job has found that it is no longer what it was.
    #[serde(skip)]
    pub(super) was_overwritten: Cell<bool>,
}

impl Module {
    /// It may block. Fails if the file is no longer what it was.
    pub(super) fn elf<'a>(&self, store: &'a Store) -> Result<Elf<'a>> {
        let file = self.file.open()?;
        ensure!(FileId::of(&file)? == self.id, OVERWRITTEN);
        store.elf(&file)
    }

    pub(super) fn dwarf_failure(&self) -> Option<Name> {
        let (reason, when) = self.last_dwarf_failure.borrow().clone()?;
        (when.elapsed() < DWARF_RETRY).then_some(reason)
    }

    pub(super) fn note_dwarf_failure(&self, reason: Name) {
        self.last_dwarf_failure
            .replace(Some((reason, Instant::now())));
    }

    pub(super) fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }
}
