//! Opening ELF files, and going between their offsets, addresses and symbols.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use blazesym::symbolize::Symbolizer;
use object::{Object, ObjectSegment, ReadCache};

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

/// It names the function that holds an address, and none that was inlined there.
pub fn symbolizer(with_source_lines: bool) -> Symbolizer {
    Symbolizer::builder()
        .enable_code_info(with_source_lines)
        .enable_inlined_fns(false)
        .enable_auto_reload(false)
        .build()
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
    build_id_of(&open_regular(path)?)
}

pub fn build_id_of(file: &File) -> Option<Vec<u8>> {
    let contents = ReadCache::new(file);
    Some(
        object::File::parse(&contents)
            .ok()?
            .build_id()
            .ok()??
            .to_vec(),
    )
}
