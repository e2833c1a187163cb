//! Names the addresses of one file, from the first source that has each. Any of this may block.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;

use super::call_frames::{CallFrames, Section};
use super::demangle::demangle;
use super::dwarf::{Dwarf, Reader, has_dwarf};
use super::elf::{Elf, Store};
use super::module::Module;
use super::runtime::FunctionTable;
use super::symbol_table::{Entry, SymbolTable};
use crate::model::SourceLine;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Only what is quick to read: symbol tables, and a runtime's own table.
    Functions,
    /// Debug data too, which has lines and inlined calls.
    #[default]
    Lines,
}

pub struct Symbols<'a> {
    module: Rc<Module>,
    store: &'a Store,
    detail: Detail,
    memory_bytes: u64,
    elf: Elf<'a>,
    functions: Option<FunctionTable<'a>>,
    debug_file: OnceCell<Option<(PathBuf, Elf<'a>)>>,
    dwarf: OnceCell<Result<Option<Dwarf<'a>>, String>>,
    /// The debug file's, and the file's own.
    tables: [OnceCell<Option<SymbolTable<'a>>>; 2],
    call_frames: [OnceCell<Option<CallFrames>>; 2],
}

impl<'a> Symbols<'a> {
    /// It decompresses no more than `memory_bytes`.
    pub fn of(
        module: Rc<Module>,
        store: &'a Store,
        detail: Detail,
        memory_bytes: u64,
    ) -> Result<Self> {
        let elf = module.elf(store)?;
        Ok(Self {
            functions: FunctionTable::of(&elf),
            elf,
            module,
            store,
            detail,
            memory_bytes,
            debug_file: OnceCell::new(),
            dwarf: OnceCell::new(),
            tables: Default::default(),
            call_frames: Default::default(),
        })
    }

    /// The function at an address, and then each that was inlined in the one before, with the line that each is at.
    pub fn calls(&self, address: u64) -> Option<Vec<(String, Option<SourceLine>)>> {
        let calls_in =
            |it: &FunctionTable| it.calls(address, self.elf_bytes()?, &self.module.segments);
        if let Some(calls) = self.functions.as_ref().and_then(calls_in) {
            return Some(calls);
        }
        let calls = self.dwarf().and_then(|dwarf| dwarf.calls(address).ok());
        let mut calls = calls.unwrap_or_default().into_iter();
        let (name, source) = calls.next().unwrap_or_default();
        // Without its unit's split part, the line may be that of a call which was inlined.
        let source = source.filter(|_| name.is_some() || self.missing_part().is_none());
        let name = name.map(|name| demangle(&name)).or_else(|| {
            // A symbol with no size would match whatever follows it.
            let entry = self
                .entries(address)
                .find(|it| it.size != 0 || it.address == address);
            entry.map(name_of)
        })?;
        let inlined = calls.filter_map(|(name, source)| Some((demangle(&name?), source)));
        Some([(name, source)].into_iter().chain(inlined).collect())
    }

    /// The symbol that an address is in, or follows if its size is not known, and where that starts.
    pub fn nearest(&self, address: u64) -> Option<(String, u64)> {
        let entry = self.entries(address).next()?;
        Some((name_of(entry), entry.address))
    }

    pub fn source(&self, address: u64) -> Option<SourceLine> {
        self.dwarf()?.calls(address).ok()?.pop()?.1
    }

    /// By the unwinding tables, which a stripped file has too.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        let sections = [Section::EhFrame, Section::DebugFrame];
        let mut tables = (self.call_frames.iter().zip(sections)).filter_map(|(table, section)| {
            let read = || CallFrames::of(&self.elf, section, self.memory_bytes / 4).ok();
            table.get_or_init(read).as_ref()
        });
        tables.find_map(|table| table.function_start(address))
    }

    /// Why an address has no name.
    pub fn lack(&self) -> String {
        match (self.dwarf_failure(), self.debug_file()) {
            (Some(failure), _) => format!("it is stripped, and {failure}"),
            (None, Some(_)) => "it is stripped, and its debug file lacks them too".into(),
            (None, None) => format!("it is stripped, and {}", self.module.debug_file.lack()),
        }
    }

    /// Why debug data that was needed could not be read.
    pub fn dwarf_failure(&self) -> Option<&str> {
        self.dwarf.get()?.as_ref().err().map(String::as_str)
    }

    /// What to say if a split part of the debug data was needed and not found.
    pub fn missing_part(&self) -> Option<&str> {
        let dwarf = self.dwarf.get()?.as_ref().ok()?.as_ref()?;
        dwarf.missing.get().map(String::as_str)
    }

    /// Whether more detail would have been of use for the addresses so far.
    pub fn has_unread_dwarf(&self) -> bool {
        self.detail == Detail::Functions
            && self.dwarf.get().is_some()
            && self.with_dwarf().is_some()
    }

    fn elf_bytes(&self) -> Option<&'a [u8]> {
        match &self.elf {
            Elf::Elf64(elf) => Some(elf.data()),
            _ => None,
        }
    }

    fn debug_file(&self) -> Option<&(PathBuf, Elf<'a>)> {
        let read = || self.module.debug_file.read(self.store);
        self.debug_file.get_or_init(read).as_ref()
    }

    /// The file that has the debug data, and its path.
    fn with_dwarf(&self) -> Option<(&Path, &Elf<'a>)> {
        let separate = self.debug_file().map(|(path, elf)| (&**path, elf));
        let mut files = separate
            .into_iter()
            .chain([(Path::new(&self.module.path), &self.elf)]);
        files.find(|(_, elf)| has_dwarf(elf))
    }

    fn dwarf(&self) -> Option<&Dwarf<'a>> {
        let read = || {
            let files = (self.detail == Detail::Lines).then(|| self.with_dwarf());
            let dwarf = files.flatten().map(|(own_path, elf)| {
                let reader = Reader {
                    store: self.store,
                    roots: self.module.roots.clone(),
                    room_bytes: Cell::new(self.memory_bytes),
                };
                Dwarf::new(reader, elf, own_path, Path::new(&self.module.path))
            });
            dwarf.transpose().map_err(|error| format!("{error:#}"))
        };
        self.dwarf.get_or_init(read).as_ref().ok()?.as_ref()
    }

    fn entries(&self, address: u64) -> impl Iterator<Item = Entry<'a>> {
        let files = [self.debug_file().map(|(_, elf)| elf), Some(&self.elf)];
        (self.tables.iter().zip(files)).filter_map(move |(table, elf)| {
            let read = || Some(SymbolTable::of(elf?, self.store));
            table.get_or_init(read).as_ref()?.before(address)
        })
    }
}

fn name_of(entry: Entry) -> String {
    demangle(&String::from_utf8_lossy(entry.name))
}
