//! What is known of one ELF file that is held. Reading more of it is a worker's job.

use std::cell::{Cell, RefCell};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use super::debug_file::DebugFile;
use super::elf::{Elf, Segments, Store};
use super::go;
use super::runtime::Runtime;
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
    pub(super) runtime: Option<Runtime>,
    pub(super) is_go: bool,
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
    /// It may block. `path` is where the file is, in the first of `roots`.
    pub fn read(file: PathFd, path: &Path, roots: Vec<PathFd>) -> Result<Self> {
        let (store, opened) = (Store::default(), file.open()?);
        let elf = store.elf(&opened)?;
        let stubs = [".plt", ".plt.got", ".plt.sec"].iter().filter_map(|name| {
            let section = elf.section_by_name(name)?;
            Some(section.address()..section.address().checked_add(section.size())?)
        });
        Ok(Self {
            id: FileId::of(&opened)?,
            file,
            path: path.into(),
            segments: Segments::of(&elf),
            debug_file: DebugFile::find(&elf, path, &roots),
            roots,
            runtime: Runtime::of(&elf),
            is_go: go::is_go(&elf),
            has_debug_frame: elf.section_by_name(".debug_frame").is_some(),
            entry: elf.entry(),
            stubs: stubs.collect(),
            last_dwarf_failure: RefCell::default(),
            was_overwritten: Cell::new(false),
        })
    }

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
