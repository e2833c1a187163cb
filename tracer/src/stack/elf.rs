//! Reads the parts of an ELF file, and goes between its offsets and addresses.

use std::fs::File;

use object::{Object, ObjectSection, ObjectSegment, ReadCache};

/// A larger section is left unread.
const MAX_SECTION_BYTES: u64 = 256 << 20;

/// It reads only the parts that are asked for.
pub type Elf<'a> = object::File<'a, &'a ReadCache<&'a File>>;

struct Segment {
    address: u64,
    offset: u64,
    len: u64,
}

/// Where each part of a file is loaded.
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

/// `None` if the file is not ELF.
pub fn read<T>(file: &File, read: impl for<'a> FnOnce(&Elf<'a>) -> Option<T>) -> Option<T> {
    read(&object::File::parse(&ReadCache::new(file)).ok()?)
}

/// A section's contents, decompressed.
pub fn section_bytes(elf: &Elf, name: &str) -> Option<Vec<u8>> {
    let section = elf.section_by_name(name)?;
    let range = section.compressed_file_range().ok()?;
    let fits = range.compressed_size.max(range.uncompressed_size) <= MAX_SECTION_BYTES;
    fits.then(|| section.uncompressed_data().ok())?
        .map(Into::into)
}

pub fn build_id(elf: &Elf) -> Option<Vec<u8>> {
    Some(elf.build_id().ok()??.to_vec())
}
