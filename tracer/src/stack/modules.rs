//! Holds the files that processes have mapped, and knows which one each mapping is of.

use std::ffi::OsString;
use std::rc::Rc;

use foldhash::HashMap;

use super::module::{FileId, Module};
use super::open::{OpenFile, Opened, is_vdso};
use super::runtime::Loaded;
use super::{Origin, Owner};
use crate::model::Name;
use crate::perf::maps::{MappedFile, Mapping, Maps};
use crate::worker::{Subject, Workers};

const MAX_MODULES: usize = 8192;
/// With those that could not be opened.
const MAX_MAPPED_FILES: usize = 8 * MAX_MODULES;

/// Why a file could not be opened.
#[derive(Clone)]
pub struct Failure {
    pub reason: Name,
    /// The process through which that was tried. `None` if the file didn't answer, and may yet.
    pid: Option<u32>,
}

impl Failure {
    pub fn may_pass(&self) -> bool {
        self.pid.is_none()
    }
}

pub struct Modules {
    pub origin: Origin,
    cache: Option<OsString>,
    /// By their numbers, which mappings keep. A number is never used again.
    by_number: HashMap<u64, Rc<Module>>,
    numbers: HashMap<FileId, u64>,
    last_number: u64,
    /// Deleted files that are closed once their names have been read.
    closing: Vec<Rc<Module>>,
    /// The last that was found for each.
    by_mapped_file: HashMap<Rc<MappedFile>, Result<FileId, Failure>>,
}

impl Modules {
    /// `cache` is perf's build-id cache.
    pub fn new(origin: Origin, cache: Option<OsString>) -> Self {
        Self {
            origin,
            cache,
            by_number: HashMap::default(),
            numbers: HashMap::default(),
            last_number: 0,
            closing: Vec::new(),
            by_mapped_file: HashMap::default(),
        }
    }

    /// Each with its number.
    pub fn all(&self) -> impl Iterator<Item = (u64, &Rc<Module>)> {
        (self.by_number.iter()).map(|(number, module)| (*number, module))
    }

    pub fn get(&self, id: FileId) -> Option<&Rc<Module>> {
        self.by_number.get(self.numbers.get(&id)?)
    }

    /// What was found for a file at the last try, or why nothing was.
    pub fn last_found(&self, mapped: &MappedFile) -> Result<&Rc<Module>, Name> {
        match self.by_mapped_file.get(mapped) {
            Some(Ok(id)) => self.get(*id).ok_or("it was closed".into()),
            Some(Err(failure)) => Err(failure.reason.clone()),
            None => Err("too many files were mapped".into()),
        }
    }

    /// A live process's file must be opened while it lives.
    pub fn open(
        &mut self,
        mapping: &Mapping,
        owner: Owner,
        workers: &Workers,
    ) -> Result<Rc<Module>, Failure> {
        if let Some(module) = self.by_number.get(&mapping.module.get()) {
            return Ok(module.clone());
        }
        let (mapped, is_live) = (&mapping.file, self.origin == Origin::Live);
        let id = match self.by_mapped_file.get(mapped) {
            // A path and an inode don't tell a file: another container may have the same, or it may have been overwritten.
            Some(&Ok(id)) if !is_live || is_vdso(mapped) || self.is_same_build(mapped, id) => {
                Ok(id)
            }
            Some(Err(failure)) if failure.pid.is_some_and(|pid| pid == owner.pid || !is_live) => {
                Err(failure.clone())
            }
            None if self.by_mapped_file.len() == MAX_MAPPED_FILES => Err(Failure {
                reason: "too many files were mapped".into(),
                pid: Some(owner.pid),
            }),
            _ => {
                let id = self.load(mapping, owner, workers);
                self.by_mapped_file.insert(mapped.clone(), id.clone());
                id
            }
        };
        let number = self.numbers[&id?];
        mapping.module.set(number);
        Ok(self.by_number[&number].clone())
    }

    /// Those of a process's files that hold the runtime of this name.
    pub fn with_runtime(
        &mut self,
        name: &str,
        maps: &Maps,
        owner: Owner,
        workers: &Workers,
    ) -> Vec<Loaded> {
        let loaded = |mapping: &Mapping| {
            let module = self.open(mapping, owner, workers).ok()?;
            // A mapping's first and last pages may hold parts of other segments.
            let middle = mapping.start.midpoint(mapping.end);
            let in_file = module.segments.address_of(mapping.offset_of(middle))?;
            Some(Loaded {
                detected: module.runtimes.get(name)?.clone(),
                bias: middle.wrapping_sub(in_file),
            })
        };
        let files = maps.of(owner.pid).filter(|it| !it.file.is_anonymous());
        files.filter_map(loaded).collect()
    }

    /// A deleted file stands for no new mapping, which would keep its space from being freed.
    fn is_same_build(&self, mapped: &MappedFile, id: FileId) -> bool {
        mapped.build_id.is_some() && self.get(id).is_some_and(|module| !module.file.is_deleted())
    }

    fn load(
        &mut self,
        mapping: &Mapping,
        owner: Owner,
        workers: &Workers,
    ) -> Result<FileId, Failure> {
        let mapped = &mapping.file;
        let known = self.last_found(mapped).ok().map(|module| module.id);
        let job = OpenFile {
            mapped: mapped.clone(),
            range: mapping.start..mapping.end,
            tid: owner.tid,
            origin: self.origin,
            cache: self.cache.clone(),
            known,
        };
        let failure = |reason: &str| Failure {
            reason: reason.into(),
            pid: Some(owner.pid),
        };
        // With a build id, the kernel tells no device.
        let subject = Subject::new(mapped, mapped.device.ok_or(owner.pid));
        match workers.run(subject, &job) {
            Ok(Opened::New(module)) if self.numbers.contains_key(&module.id) => Ok(module.id),
            Ok(Opened::New(_)) if self.numbers.len() == MAX_MODULES => {
                Err(failure(&format!("{MAX_MODULES} files were open already")))
            }
            Ok(Opened::New(module)) => {
                let id = module.id;
                self.last_number += 1;
                self.numbers.insert(id, self.last_number);
                self.by_number.insert(self.last_number, module.into());
                Ok(id)
            }
            Ok(opened @ (Opened::Known | Opened::Gone)) => known
                .filter(|_| matches!(opened, Opened::Known) || mapped.build_id.is_some())
                .ok_or_else(|| failure("its process ended before it could be opened")),
            Ok(Opened::Failed(reason)) => Err(failure(&reason)),
            Err(fault) => Err(Failure {
                pid: Some(owner.pid).filter(|_| !fault.may_pass()),
                ..failure(&fault.to_string())
            }),
        }
    }

    /// A file that is sampled again is opened again.
    pub fn close(&mut self, is_closed: impl Fn(&FileId) -> bool) {
        self.numbers.retain(|id, _| !is_closed(id));
        let closed = self.by_number.extract_if(|_, module| is_closed(&module.id));
        let deleted = closed
            .map(|(_, module)| module)
            .filter(|module| module.file.is_deleted());
        self.closing.extend(deleted);
        (self.by_mapped_file).retain(|_, found| !found.as_ref().is_ok_and(&is_closed));
    }

    /// Lets go of the deleted files that were closed, and that nothing needs any more.
    pub fn release(&mut self, workers: &Workers) {
        for module in std::mem::take(&mut self.closing) {
            let kept = Rc::try_unwrap(module).and_then(|module| {
                let released = workers.release(module.file, module.id.subject());
                released.map_err(|file| Module { file, ..module }.into())
            });
            self.closing.extend(kept.err());
        }
    }

    pub fn forget_failures(&mut self) {
        self.by_mapped_file.retain(|_, found| found.is_ok());
    }
}
