//! The ELF files that processes have mapped. Each is read while a process that has it is still there.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use object::{Object, ObjectSegment, ReadCache};

use super::{Unwinder, demangle};
use crate::model::Name;
use crate::source::perf::maps::MappedFile;

pub struct Module {
    /// Its place in the unwinder.
    pub index: u64,
    /// Each segment's offset in the file, its length there and its address.
    segments: Vec<(u64, u64, u64)>,
    source: Source<'static>,
    /// Holds open a file that has no path here: one in a container, or one that was deleted.
    _file: Option<File>,
}

impl Module {
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let mut segments = self.segments.iter();
        let &(start, _, address) =
            segments.find(|&&(start, length, _)| offset.wrapping_sub(start) < length)?;
        address.checked_add(offset - start)
    }
}

pub struct Modules {
    opened: HashMap<Rc<MappedFile>, Option<Rc<Module>>>,
    names: HashMap<(*const MappedFile, u64), Name>,
    symbolizer: Symbolizer,
    pub unwinder: Unwinder,
}

impl Modules {
    pub fn new() -> Self {
        let builder = Symbolizer::builder().enable_auto_reload(false);
        Self {
            opened: HashMap::new(),
            names: HashMap::new(),
            symbolizer: builder
                .enable_code_info(false)
                .enable_inlined_fns(false)
                .build(),
            unwinder: Unwinder::default(),
        }
    }

    /// The file as process `pid` sees it, or else as this one does. Its build id must be the mapped one's.
    pub fn open(&mut self, file: &Rc<MappedFile>, pid: u32) -> Option<Rc<Module>> {
        if let Some(module) = self.opened.get(file) {
            return module.clone();
        }
        let (path, index) = (file.path(), self.opened.len() as u64 + 1);
        let candidates = [
            within(pid, path),
            path.into(),
            format!("/proc/{pid}/exe").into(),
        ];
        // Only a build id can tell whether the program is the file that was deleted.
        let candidates = &candidates[..if file.build_id.is_some() { 3 } else { 2 }];
        let module = candidates
            .iter()
            .find_map(|candidate| self.read(file, candidate, index))
            .map(Rc::new);
        self.opened.insert(file.clone(), module.clone());
        module
    }

    fn read(&mut self, mapped: &MappedFile, path: &Path, index: u64) -> Option<Module> {
        let file = open_regular(path)?;
        let contents = ReadCache::new(&file);
        let elf = object::File::parse(&contents).ok()?;
        if mapped.build_id.is_some() && !mapped.has_build_id(elf.build_id().ok()??) {
            return None;
        }
        self.unwinder.add(index, &elf);
        let segments = elf.segments().map(|segment| {
            let (offset, length) = segment.file_range();
            (offset, length, segment.address())
        });
        let segments = segments.collect();
        let identity = |file: fs::Metadata| (file.dev(), file.ino());
        let is_here =
            fs::metadata(mapped.path()).ok().map(identity) == file.metadata().ok().map(identity);
        // Separate debug files are looked for beside the path, so the real one is better.
        let path = match is_here {
            true => mapped.path().to_owned(),
            false => format!("/proc/self/fd/{}", file.as_raw_fd()).into(),
        };
        drop(elf);
        drop(contents);
        Some(Module {
            index,
            segments,
            source: Source::Elf(Elf::new(path)),
            _file: (!is_here).then_some(file),
        })
    }

    /// The function at an offset in a file, or else the file's name with the address.
    pub fn name(&mut self, file: &Rc<MappedFile>, pid: u32, offset: u64) -> Name {
        let key = (Rc::as_ptr(file), offset);
        if let Some(name) = self.names.get(&key) {
            return name.clone();
        }
        let module = self.open(file, pid);
        let address = module.as_ref().and_then(|module| module.address_of(offset));
        let symbol = module.as_ref().zip(address).and_then(|(module, address)| {
            let found = self
                .symbolizer
                .symbolize_single(&module.source, Input::VirtOffset(address));
            // A symbol with no size would match whatever follows it.
            found
                .ok()?
                .into_sym()
                .filter(|symbol| symbol.size.is_some() || symbol.offset == 0)
        });
        let name: Name = match symbol {
            Some(symbol) => demangle(&symbol.name).into(),
            None => {
                let file = file.path().file_name().unwrap_or_default().display();
                format!("{file}+{:#x}", address.unwrap_or(offset)).into()
            }
        };
        self.names.insert(key, name.clone());
        name
    }
}

/// A path as another process sees it, in its own mount namespace.
pub fn within(pid: u32, path: &Path) -> PathBuf {
    Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").unwrap_or(path))
}

/// The path is another process's choice, and opening a FIFO or a device could block, or worse.
pub fn open_regular(path: &Path) -> Option<File> {
    use rustix::fs::{Mode, OFlags, open};
    let place = File::from(open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?);
    let is_regular = place.metadata().ok()?.is_file();
    is_regular.then(|| File::open(format!("/proc/self/fd/{}", place.as_raw_fd())).ok())?
}

pub fn build_id(path: &Path) -> Option<Vec<u8>> {
    let contents = ReadCache::new(open_regular(path)?);
    Some(
        object::File::parse(&contents)
            .ok()?
            .build_id()
            .ok()??
            .to_vec(),
    )
}
