//! Opens the very file that a process mapped, whatever has since happened to its path.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::time::ClockId;

use super::module::{Module, Stamp};
use super::{Locator, Owner, elf};
use crate::host::clock::read_ns;
use crate::host::process::{Code, Memory, Root, open_regular};
use crate::perf::maps::{MappedFile, Mapping};

const MAX_MODULES: usize = 8192;
/// With those that could not be opened.
const MAX_MAPPED_FILES: usize = 8 * MAX_MODULES;
const VDSO: &str = "[vdso]";

/// Where stacks come from, which decides what on this machine may name them.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Live,
    Recorded {
        is_from_this_boot: bool,
        /// When the recording was last written to, if it is a file.
        written: Option<SystemTime>,
        /// The time of the sample in hand, on perf's clock.
        now_ns: u64,
    },
}

impl Origin {
    pub fn is_this_boot(self) -> bool {
        !matches!(
            self,
            Self::Recorded {
                is_from_this_boot: false,
                ..
            }
        )
    }

    /// A time by which a mapped file must have been written. A copy of a recording is younger than
    /// its samples, so on this boot they tell too: perf's clock is within a second and 0.01% of the monotonic one.
    fn mapped_by(self) -> Option<SystemTime> {
        let Self::Recorded {
            is_from_this_boot,
            written,
            now_ns,
        } = self
        else {
            return None;
        };
        let latest_ns = now_ns.saturating_add(1_000_000_000 + now_ns / 10_000);
        let age = Duration::from_nanos(read_ns(ClockId::Monotonic).saturating_sub(latest_ns));
        let sampled = (is_from_this_boot && now_ns > 0).then(|| SystemTime::now() - age);
        written.into_iter().chain(sampled).min()
    }
}

/// Why a file could not be opened, and through which process that was tried last.
struct Failure {
    reason: String,
    pid: u32,
}

pub struct Modules {
    pub origin: Origin,
    locator: Locator,
    by_mapping: HashMap<Rc<MappedFile>, Result<Rc<Module>, Failure>>,
    by_stamp: HashMap<Option<Stamp>, Rc<Module>>,
}

impl Modules {
    pub fn new(origin: Origin, locator: Locator) -> Self {
        Self {
            origin,
            locator,
            by_mapping: HashMap::default(),
            by_stamp: HashMap::default(),
        }
    }

    /// How many files are open.
    pub fn count(&self) -> usize {
        self.by_stamp.len()
    }

    /// A live process's file must be opened while it lives.
    pub fn open(&mut self, mapping: &Mapping, owner: Owner) -> Option<Rc<Module>> {
        match self.by_mapping.get(&mapping.file) {
            Some(Ok(module)) => return Some(module.clone()),
            Some(Err(failure)) if failure.pid == owner.pid || self.origin != Origin::Live => {
                return None;
            }
            None if self.by_mapping.len() == MAX_MAPPED_FILES => return None,
            _ => {}
        }
        let opened = self.load(mapping, owner).map_err(|error| Failure {
            reason: format!("{error:#}"),
            pid: owner.pid,
        });
        let module = opened.as_ref().ok().cloned();
        self.by_mapping.insert(mapping.file.clone(), opened);
        module
    }

    /// What `open` found, or why it found nothing.
    pub fn get(&self, file: &MappedFile) -> Result<&Rc<Module>, &str> {
        match self.by_mapping.get(file) {
            Some(Ok(module)) if module.was_overwritten() => {
                Err("it was overwritten during the profile")
            }
            Some(opened) => opened.as_ref().map_err(|failure| &*failure.reason),
            None => Err("too many files were mapped"),
        }
    }

    fn load(&mut self, mapping: &Mapping, owner: Owner) -> Result<Rc<Module>> {
        let root = (self.origin == Origin::Live).then(|| Root::of(owner.tid));
        let file = self.find(mapping, owner, root.as_ref())?;
        let stamp = Stamp::of(&file);
        if let Some(module) = self.by_stamp.get(&stamp) {
            return Ok(module.clone());
        }
        ensure!(
            self.by_stamp.len() < MAX_MODULES,
            "{MAX_MODULES} files were open already"
        );
        let roots: Vec<_> = root.into_iter().chain([Root::at("/")]).flatten().collect();
        let module = Module::new(
            file,
            mapping.file.last_path(),
            &roots.iter().collect::<Vec<_>>(),
        );
        let module = Rc::new(module.context("it is not an ELF file")?);
        self.by_stamp.insert(stamp, module.clone());
        Ok(module)
    }

    fn find(
        &self,
        mapping: &Mapping,
        owner: Owner,
        root: Option<&io::Result<Root>>,
    ) -> Result<File> {
        let (mapped, tid) = (&*mapping.file, owner.tid);
        let checked = |file: io::Result<File>| self.check(mapped, file?);
        // A 32-bit process has another one.
        if mapped.path() == Path::new(VDSO)
            && mapping.start > u32::MAX.into()
            && let Ok(file) = checked(own_vdso())
        {
            return Ok(file);
        }
        if let Some(Ok(root)) = root {
            let Mapping { start, end, .. } = mapping;
            let found = checked(open_regular(format!(
                "/proc/{tid}/map_files/{start:x}-{end:x}"
            )))
            .or_else(|_| checked(root.open(mapped.last_path())))
            .or_else(|_| checked(open_regular(format!("/proc/{tid}/exe"))));
            if found.is_ok() {
                return found;
            }
        }
        let found = self.locator.find(mapped, |path| {
            Ok((checked(open_regular(path))?, mapped.build_id.clone()))
        });
        found.map_err(|rejection| match (rejection, root) {
            (Some((_, fault)), _) => fault,
            (None, None) => anyhow!("it is not on this machine"),
            (None, Some(Err(error))) if error.kind() == io::ErrorKind::NotFound => {
                anyhow!("its process ended before it could be opened")
            }
            (None, Some(_)) => {
                anyhow!("it is no longer at its path, or that is out of reach: use sudo")
            }
        })
    }

    /// Passes a file only if something shows that it is the mapped one.
    fn check(&self, mapped: &MappedFile, file: File) -> Result<File> {
        const OTHER: &str = "another file is now at its path";
        let status = file.metadata()?;
        if mapped.build_id.is_some() {
            ensure!(
                elf::read(&file, elf::build_id).is_some_and(|id| mapped.has_build_id(&id)),
                OTHER
            );
            return Ok(file);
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
        Ok(file)
    }
}

/// The kernel gives each process the same one, and it is in no file.
fn own_vdso() -> io::Result<File> {
    let code = Code::of("self")
        .into_iter()
        .find(|code| code.path == Path::new(VDSO));
    let range = code.ok_or(io::ErrorKind::NotFound)?.range;
    let bytes = Memory::of("self")?.bytes(range.start, (range.end - range.start) as usize);
    let mut file = File::from(memfd_create("vdso", MemfdFlags::CLOEXEC)?);
    file.write_all(&bytes.ok_or(io::ErrorKind::NotFound)?)?;
    Ok(file)
}
