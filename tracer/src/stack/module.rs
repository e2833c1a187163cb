//! One ELF file that is open, and how each of its instructions is unwound.

use std::cell::OnceCell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use object::{Object, ObjectSection};

use super::call_frames::{CallFrames, Section};
use super::debug_file::DebugFile;
use super::elf::{self, Segments, section_bytes};
use super::go::GoTable;
use super::rule::Rule;
use super::runtime::Runtime;
use crate::host::process::Root;

/// The ways in which each architecture calls `rt_sigreturn`.
const SIGNAL_RETURNS: [&[u8]; 3] = [
    b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05",
    b"\xb8\x0f\0\0\0\x0f\x05",
    b"\x68\x11\x80\xd2\x01\0\0\xd4",
];

/// The first instructions of a process may have no table.
const START_BYTES: u64 = 32;

/// Tells a file from any other, and from itself after it was written to.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Stamp([i64; 5]);

impl Stamp {
    pub fn of(file: &File) -> Option<Self> {
        let status = file.metadata().ok()?;
        Some(Self([
            status.dev() as i64,
            status.ino() as i64,
            status.size() as i64,
            status.mtime(),
            status.mtime_nsec(),
        ]))
    }
}

pub struct Module {
    pub file: File,
    stamp: Option<Stamp>,
    pub segments: Segments,
    pub debug_file: DebugFile,
    pub runtime: Option<Runtime>,
    pub go: Option<GoTable>,
    entry: u64,
    /// The stubs through which it calls other files.
    stubs: Vec<Range<u64>>,
    /// Its `.eh_frame`, its `.debug_frame`, and that of its debug file. Each is read when those before it fail.
    tables: [OnceCell<Option<CallFrames>>; 3],
}

impl Module {
    /// `None` if it is not ELF. Its debug file is looked for in `roots`.
    pub fn new(file: File, path: &Path, roots: &[&Root]) -> Option<Self> {
        let (segments, debug_file, runtime, go, entry, stubs) = elf::read(&file, |elf| {
            let stubs = [".plt", ".plt.got", ".plt.sec"].iter().filter_map(|name| {
                let section = elf.section_by_name(name)?;
                Some(section.address()..section.address().checked_add(section.size())?)
            });
            Some((
                Segments::of(elf),
                DebugFile::find(elf, path, roots),
                Runtime::of(elf),
                GoTable::of(elf),
                elf.entry(),
                stubs.collect(),
            ))
        })?;
        Some(Self {
            stamp: Stamp::of(&file),
            file,
            segments,
            debug_file,
            runtime,
            go,
            entry,
            stubs,
            tables: Default::default(),
        })
    }

    pub fn was_overwritten(&self) -> bool {
        Stamp::of(&self.file) != self.stamp
    }

    pub fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    fn tables(&self) -> impl Iterator<Item = &CallFrames> {
        let read = |index| {
            let section = if index == 0 {
                Section::EhFrame
            } else {
                Section::DebugFrame
            };
            let file = if index == 2 {
                self.debug_file.get()?
            } else {
                &self.file
            };
            elf::read(file, |elf| {
                let address = elf.section_by_name(section.name())?.address();
                Some(CallFrames::new(
                    section,
                    address,
                    section_bytes(elf, section.name())?,
                ))
            })
        };
        (0..self.tables.len())
            .filter_map(move |index| self.tables[index].get_or_init(|| read(index)).as_ref())
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.tables()
            .find_map(|table| table.function_start(address))
    }

    /// For a frame whose instruction pointer is `address`.
    pub fn rule(&self, address: u64, is_return: bool) -> Rule {
        if self.returns_from_signal(address) {
            return Rule::Signal;
        }
        let address = address.wrapping_sub(is_return.into());
        (self.go.as_ref().and_then(|go| go.rule(address)))
            .or_else(|| self.tables().find_map(|table| table.rule(address)))
            .unwrap_or(match address.wrapping_sub(self.entry) {
                _ if self.is_stub(address) => Rule::Sized(0),
                ..START_BYTES if self.entry != 0 => Rule::Outermost,
                _ => Rule::FramePointer,
            })
    }

    /// Only glibc on x86-64 has a table for this code.
    fn returns_from_signal(&self, address: u64) -> bool {
        let mut code = [0; 9];
        let place = self.segments.place_of(address);
        place.is_some_and(|(offset, _)| self.file.read_at(&mut code, offset).is_ok())
            && SIGNAL_RETURNS.iter().any(|call| code.starts_with(call))
    }
}
