//! The job that finds the very file that a process mapped, whatever has since happened to its path.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Result, anyhow, bail, ensure};
use object::{Object, ObjectSection};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::{Deserialize, Serialize};

use super::debug_file::DebugFile;
use super::elf::{self, Segments, Store};
use super::module::{FileId, Module};
use super::{Locator, Origin, runtime};
use crate::host::process::{Code, Memory};
use crate::perf::maps::MappedFile;
use crate::worker::{Job, PathFd};

const VDSO: &str = "[vdso]";

#[derive(Serialize, Deserialize)]
pub struct OpenFile {
    pub mapped: Rc<MappedFile>,
    pub range: Range<u64>,
    pub tid: u32,
    pub origin: Origin,
    /// perf's build-id cache.
    pub cache: Option<OsString>,
    /// A file that is open already, and is likely to be the one.
    pub known: Option<FileId>,
}

#[derive(Serialize, Deserialize)]
pub enum Opened {
    New(Box<Module>),
    Known,
    /// Its process has ended, and it is not at its path.
    Gone,
    Failed(String),
}

impl Job for OpenFile {
    type Reply = Opened;

    fn run(self, _: u64) -> Opened {
        self.open()
            .unwrap_or_else(|error| Opened::Failed(format!("{error:#}")))
    }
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
            runtimes: runtime::detect(&elf),
            has_debug_frame: elf.section_by_name(".debug_frame").is_some(),
            entry: elf.entry(),
            stubs: stubs.collect(),
            last_dwarf_failure: None.into(),
            was_overwritten: false.into(),
        })
    }
}

impl OpenFile {
    fn open(&self) -> Result<Opened> {
        let root = (self.origin == Origin::Live).then(|| PathFd::root_of(self.tid));
        let found = self.find(root.as_ref().and_then(|root| root.as_ref().ok()));
        let has_ended = || {
            self.origin == Origin::Live
                && PathFd::root_of(self.tid)
                    .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        };
        let (file, id) = match found {
            Ok(found) => found,
            Err(_) if has_ended() => return Ok(Opened::Gone),
            Err(fault) => return Err(fault),
        };
        if self.known == Some(id) {
            return Ok(Opened::Known);
        }
        let roots = root.into_iter().chain([PathFd::at("/")]).flatten();
        let module = Module::read(file, self.mapped.last_path(), roots.collect())?;
        Ok(Opened::New(module.into()))
    }

    fn find(&self, root: Option<&PathFd>) -> Result<(PathFd, FileId)> {
        let (mapped, tid, Range { start, end }) = (&*self.mapped, self.tid, &self.range);
        let checked = |file: io::Result<PathFd>| self.check(file?);
        // A 32-bit process has another one.
        if is_vdso(mapped)
            && *start > u32::MAX.into()
            && let Ok(found) = checked(own_vdso())
        {
            return Ok(found);
        }
        if let Some(root) = root {
            let found = checked(PathFd::at(format!(
                "/proc/{tid}/map_files/{start:x}-{end:x}"
            )))
            .or_else(|_| checked(root.below(mapped.last_path())))
            .or_else(|_| checked(PathFd::at(format!("/proc/{tid}/exe"))));
            if found.is_ok() {
                return found;
            }
        }
        let locator = Locator {
            cache: self.cache.clone().map(Into::into),
            ..Locator::default()
        };
        let found = locator.find(mapped, |path| {
            Ok((checked(PathFd::at(path))?, mapped.build_id.clone()))
        });
        found.map_err(|rejection| match (rejection, self.origin) {
            (Some((_, fault)), _) => fault,
            (None, Origin::Live) => {
                anyhow!("it is no longer at its path, or that is out of reach: use sudo")
            }
            (None, _) => anyhow!("it is not on this machine"),
        })
    }

    /// Passes a file only if something shows that it is the mapped one.
    fn check(&self, found: PathFd) -> Result<(PathFd, FileId)> {
        const OTHER: &str = "another file is now at its path";
        let (mapped, file) = (&*self.mapped, found.open()?);
        let (status, id) = (file.metadata()?, FileId::of(&file)?);
        if mapped.build_id.is_some() {
            let build_id = Store::default().elf(&file).map(|elf| elf::build_id(&elf));
            let build_id = build_id.ok().flatten();
            ensure!(build_id.is_some_and(|id| mapped.has_build_id(&id)), OTHER);
            return Ok((found, id));
        }
        match mapped.inode {
            // overlayfs may put its layer in the upper half.
            Some(inode) => ensure!(inode as u32 == status.ino() as u32, OTHER),
            None => ensure!(
                self.origin.is_this_boot(),
                "the recording has no build id for it"
            ),
        }
        if let Some(mapped_by) = self.origin.mapped_by()
            && mapped.path().is_absolute()
            && status.modified()? > mapped_by
        {
            bail!("it has changed since the recording");
        }
        Ok((found, id))
    }
}

pub fn is_vdso(mapped: &MappedFile) -> bool {
    mapped.path() == Path::new(VDSO)
}

/// The kernel gives each process the same one, and it is in no file.
fn own_vdso() -> io::Result<PathFd> {
    let code = Code::of("self")?.into_iter().find(|code| code.path == VDSO);
    let range = code.ok_or(io::ErrorKind::NotFound)?.range;
    let bytes = Memory::of("self")?.bytes(range.start, (range.end - range.start) as usize);
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes.ok_or(io::ErrorKind::NotFound)?)?;
    Ok(OwnedFd::from(file).into())
}
