//! The ELF files that processes have mapped. Each is read while a process that has it is still there.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

use anyhow::Context;
use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use object::ReadCache;

use super::elf::build_id_of;
use super::{Locator, Segments, Unwinder, demangle, open_regular, symbolizer};
use crate::model::Name;
use crate::perf::maps::MappedFile;

pub struct Module {
    /// Its place in the unwinder.
    pub index: u64,
    pub segments: Segments,
    source: Source<'static>,
    /// Holds open a file that has no path here: one in a container, or one that was deleted.
    _file: Option<File>,
}

pub struct Modules {
    opened: HashMap<Rc<MappedFile>, Option<Rc<Module>>>,
    names: HashMap<(*const MappedFile, u64), Name>,
    symbolizer: Symbolizer,
    pub unwinder: Unwinder,
}

impl Modules {
    pub fn new() -> Self {
        Self {
            opened: HashMap::new(),
            names: HashMap::new(),
            symbolizer: symbolizer(false),
            unwinder: Unwinder::default(),
        }
    }

    /// The file as process `pid` sees it, or else as this one does. Its build id must be the mapped one's.
    pub fn open(&mut self, file: &Rc<MappedFile>, pid: u32) -> Option<Rc<Module>> {
        if let Some(module) = self.opened.get(file) {
            return module.clone();
        }
        let index = self.opened.len() as u64 + 1;
        let found = Locator::default().find(file, Some(pid), |path| {
            let file = open_regular(path).context("not a regular file")?;
            let build_id = build_id_of(&file);
            Ok((file, build_id))
        });
        let module = (found.ok().and_then(|found| self.read(file, found, index))).map(Rc::new);
        self.opened.insert(file.clone(), module.clone());
        module
    }

    fn read(&mut self, mapped: &MappedFile, file: File, index: u64) -> Option<Module> {
        let contents = ReadCache::new(&file);
        let elf = object::File::parse(&contents).ok()?;
        self.unwinder.add(index, &elf);
        let segments = Segments::of(&elf);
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
        let address = module
            .as_ref()
            .and_then(|module| module.segments.address_of(offset));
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
