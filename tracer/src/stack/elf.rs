//! Reads the parts of an ELF file, and goes between its offsets and addresses.

use std::borrow::Cow;
use std::fs::File;

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use object::{CompressionFormat, Object, ObjectSection, ObjectSegment};
use serde::{Deserialize, Serialize};
use typed_arena::Arena;

use crate::sys::process::map;
use crate::text::units::bytes;

pub type Elf<'a> = object::File<'a>;

/// Keeps mapped files and decompressed sections for as long as what was parsed from them.
#[derive(Default)]
pub struct Store {
    files: Arena<Mmap>,
    sections: Arena<Vec<u8>>,
}

impl Store {
    pub fn elf(&self, file: &File) -> Result<Elf<'_>> {
        Elf::parse(&**self.files.alloc(map(file)?)).context("it is not an ELF file")
    }

    pub(super) fn keep<'a>(&'a self, bytes: Cow<'a, [u8]>) -> &'a [u8] {
        match bytes {
            Cow::Borrowed(bytes) => bytes,
            Cow::Owned(bytes) => self.sections.alloc(bytes),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Segment {
    address: u64,
    offset: u64,
    len: u64,
}

/// Where each part of a file is loaded.
#[derive(Serialize, Deserialize)]
pub struct Segments(Vec<Segment>);

impl Segments {
    pub fn of<'a>(elf: &impl Object<'a>) -> Self {
        let segments = elf.segments().map(|segment| {
            let (offset, len) = segment.file_range();
            Segment {
                address: segment.address(),
                offset,
                len,
            }
        });
        Self(segments.collect())
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self
            .0
            .iter()
            .find(|segment| offset.wrapping_sub(segment.offset) < segment.len)?;
        segment.address.checked_add(offset - segment.offset)
    }

    /// The file offset of an address, and how many bytes of its segment follow it.
    pub fn place_of(&self, address: u64) -> Option<(u64, u64)> {
        let segment = self
            .0
            .iter()
            .find(|segment| address.wrapping_sub(segment.address) < segment.len)?;
        let into = address.checked_sub(segment.address)?;
        Some((segment.offset.checked_add(into)?, segment.len - into))
    }
}

/// The size of a section's contents, decompressed, and whether they must be.
pub fn section_size(elf: &Elf, name: &str) -> Option<(u64, bool)> {
    let range = elf.section_by_name(name)?.compressed_file_range().ok()?;
    let is_compressed = range.format != CompressionFormat::None;
    Some((range.uncompressed_size, is_compressed))
}

/// A section's contents, decompressed. They are empty if it is missing.
pub fn section_bytes<'a>(elf: &Elf<'a>, name: &str, most_bytes: u64) -> Result<Cow<'a, [u8]>> {
    let Some((section, (size, _))) = elf.section_by_name(name).zip(section_size(elf, name)) else {
        return Ok(Cow::default());
    };
    ensure!(
        size <= most_bytes,
        "its {name} takes {}, and there is room for {}",
        bytes(size),
        bytes(most_bytes)
    );
    (section.uncompressed_data()).with_context(|| format!("its {name} can't be read"))
}

/// The contents of a section that is loaded with its program, and so is never compressed.
pub fn loaded_bytes<'a>(elf: &Elf<'a>, name: &str) -> Option<&'a [u8]> {
    elf.section_by_name(name)?.data().ok()
}

pub fn build_id(elf: &Elf) -> Option<Vec<u8>> {
    Some(elf.build_id().ok()??.to_vec())
}
