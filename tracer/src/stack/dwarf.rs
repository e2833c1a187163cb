//! Functions, inlined calls and lines from DWARF, with the parts that are split off in `.dwo`, `.dwp` and dwz's files.

use std::cell::{Cell, OnceCell};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use anyhow::{Context as _, Result, ensure};
use gimli::{DwarfPackage, EndianSlice, RunTimeEndian, SectionId};
use object::Object;

use super::debug_file::{DIRECTORY, mirror_of, path_by_build_id};
use super::elf::{self, Elf, Store};
use crate::model::SourceLine;
use crate::text::units::bytes;
use crate::worker::PathFd;

type Slice<'a> = EndianSlice<'a, RunTimeEndian>;

/// Those that tell of functions and lines. The others are as large, and tell of variables.
const SECTIONS: [SectionId; 11] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugInfo,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];

pub fn has_dwarf(elf: &Elf) -> bool {
    elf::section_size(elf, ".debug_info").is_some_and(|(size, _)| size > 0)
}

/// Reads sections of debug data, and counts those that must be decompressed against a budget.
pub struct Reader<'a> {
    pub store: &'a Store,
    pub roots: Vec<PathFd>,
    pub room_bytes: Cell<u64>,
}

impl<'a> Reader<'a> {
    /// Each ELF file that one of the roots has at one of the paths.
    fn files(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = Elf<'a>> {
        let in_roots = |path: PathBuf| self.roots.iter().map(move |root| root.below(&path));
        let found = paths.into_iter().flat_map(in_roots);
        found.filter_map(|file| self.store.elf(&file.ok()?.open().ok()?).ok())
    }

    /// Returns what gives each section, once it is sure that they fit. `name_of` gives a section's name in the file.
    fn sections(
        &self,
        elf: &Elf<'a>,
        name_of: fn(SectionId) -> Option<&'static str>,
    ) -> Result<impl FnMut(SectionId) -> Result<Slice<'a>>> {
        let sizes = (SECTIONS.into_iter()).filter_map(|id| elf::section_size(elf, name_of(id)?));
        let compressed = sizes.filter(|(_, is_compressed)| *is_compressed);
        let needed = compressed.fold(0, |sum, (size, _)| size.saturating_add(sum));
        let room = self.room_bytes.get();
        ensure!(
            needed <= room,
            "its debug data takes {} decompressed, and there is room for {}",
            bytes(needed),
            bytes(room)
        );
        self.room_bytes.set(room - needed);
        Ok(move |id| {
            // A package's index refers to every section.
            let is_needed = SECTIONS.contains(&id)
                || name_of(SectionId::DebugCuIndex)
                    .is_some_and(|index| elf.section_by_name(index).is_some());
            let bytes = match name_of(id).filter(|_| is_needed) {
                Some(name) => self.store.keep(elf::section_bytes(elf, name, u64::MAX)?),
                None => &[],
            };
            Ok(Slice::new(bytes, endian(elf)))
        })
    }

    fn whole(&self, elf: &Elf<'a>) -> Result<gimli::Dwarf<Slice<'a>>> {
        gimli::Dwarf::load(self.sections(elf, |id| Some(id.name()))?)
    }

    /// The file in which `dwz -m` has put what several share. `path` is that of the one that refers to it.
    fn shared_part(&self, elf: &Elf<'a>, path: &Path) -> Result<Option<Elf<'a>>> {
        let Some((link, build_id)) = elf.gnu_debugaltlink()?.or_else(|| supplement(elf)) else {
            return Ok(None);
        };
        let link = Path::new(OsStr::from_bytes(link));
        // Fedora's link is relative to a path that is not the one by build id.
        let by_name = Path::new(DIRECTORY)
            .join(".dwz")
            .join(link.file_name().unwrap_or_default());
        let paths = [path.with_file_name("").join(link), by_name];
        let paths = paths.into_iter().chain(path_by_build_id(build_id));
        let is_it = |other: &Elf| {
            elf::build_id(other).is_some_and(|id| id == build_id)
                || supplement(other).is_some_and(|(_, id)| id == build_id)
        };
        let found = self.files(paths.collect()).find(is_it);
        found
            .map(Some)
            .with_context(|| missing(&link.to_string_lossy()))
    }
}

/// DWARF 5's form of dwz's link: a version, a flag, a path, and the length and bytes of a checksum.
fn supplement<'a>(elf: &Elf<'a>) -> Option<(&'a [u8], &'a [u8])> {
    let link = elf::loaded_bytes(elf, ".debug_sup")?.get(3..)?;
    let (path, rest) = link.split_at(memchr::memchr(0, link)?);
    Some((path, rest.get(2..)?))
}

fn missing(path: &str) -> String {
    format!("part of its debug data is in {path}, which is missing")
}

fn endian(elf: &Elf) -> RunTimeEndian {
    match elf.is_little_endian() {
        true => RunTimeEndian::Little,
        false => RunTimeEndian::Big,
    }
}

/// A function, which may have no name here, and the line that it is at.
pub type Call = (Option<String>, Option<SourceLine>);

pub struct Dwarf<'a> {
    context: Context<Slice<'a>>,
    reader: Reader<'a>,
    /// Of the program, beside which its split parts may be.
    path: PathBuf,
    /// What to say of the first unit whose split part was not found.
    pub missing: OnceCell<String>,
    package: OnceCell<Option<DwarfPackage<Slice<'a>>>>,
}

impl<'a> Dwarf<'a> {
    /// `elf` is at `own_path`, and describes the program at `path`.
    pub fn new(reader: Reader<'a>, elf: &Elf<'a>, own_path: &Path, path: &Path) -> Result<Self> {
        let shared = reader.shared_part(elf, own_path)?;
        let mut dwarf = reader.whole(elf)?;
        if let Some(shared) = shared {
            dwarf.set_sup(reader.whole(&shared)?);
        }
        Ok(Self {
            context: Context::from_dwarf(dwarf).context("its debug data is damaged")?,
            reader,
            path: path.into(),
            missing: OnceCell::new(),
            package: OnceCell::new(),
        })
    }

    /// The function at an address, and then each that was inlined in the one before.
    pub fn calls(&self, address: u64) -> Result<Vec<Call>> {
        let mut lookup = self.context.find_frames(address);
        let mut frames = loop {
            lookup = match lookup {
                LookupResult::Output(frames) => break frames?,
                LookupResult::Load { load, continuation } => {
                    let unit = self.split_unit(&load);
                    if unit.is_none() {
                        let name = load
                            .path
                            .map(|path| path.to_string_lossy())
                            .unwrap_or_default();
                        let _ = self.missing.set(missing(&name));
                    }
                    continuation.resume(unit.map(Arc::new))
                }
            };
        };
        let mut calls = Vec::new();
        while let Some(frame) = frames.next()? {
            let name =
                (frame.function).map(|function| function.name.to_string_lossy().into_owned());
            let source = frame.location.and_then(|location| {
                Some(SourceLine {
                    path: location.file?.into(),
                    line: location.line?,
                })
            });
            calls.push((name.filter(|name| !name.is_empty()), source));
        }
        calls.reverse();
        Ok(calls)
    }

    /// From the program's package, or else from the unit's own file: where it was built, or beside the program.
    fn split_unit(&self, load: &SplitDwarfLoad<Slice<'a>>) -> Option<gimli::Dwarf<Slice<'a>>> {
        let packaged = self.package.get_or_init(|| self.read_package()).as_ref();
        if let Some(Ok(Some(unit))) = packaged.map(|it| it.find_cu(load.dwo_id, &load.parent)) {
            return Some(unit);
        }
        let path = |slice: Slice<'a>| Path::new(OsStr::from_bytes(slice.slice()));
        let (name, beside) = (path(load.path?), self.path.parent()?);
        let paths = vec![
            load.comp_dir.map_or(beside, path).join(name),
            beside.join(name),
            beside.join(name.file_name()?),
        ];
        self.reader.files(paths).find_map(|elf| {
            let sections = self.reader.sections(&elf, SectionId::dwo_name).ok()?;
            let mut dwarf = gimli::Dwarf::load(sections).ok()?;
            dwarf.make_dwo(&load.parent);
            let mut headers = dwarf.units();
            let mut units = std::iter::from_fn(|| dwarf.unit(headers.next().ok()??).ok());
            let is_from_this_build = units.any(|unit| unit.dwo_id == Some(load.dwo_id));
            is_from_this_build.then_some(dwarf)
        })
    }

    fn read_package(&self) -> Option<DwarfPackage<Slice<'a>>> {
        let beside = self.path.with_added_extension("dwp");
        let installed = Path::new(DIRECTORY).join(beside.file_name()?);
        let paths = vec![beside.clone(), mirror_of(&beside), installed];
        self.reader.files(paths).find_map(|elf| {
            let sections = self.reader.sections(&elf, SectionId::dwo_name).ok()?;
            DwarfPackage::load(sections, Slice::new(&[], endian(&elf))).ok()
        })
    }
}
