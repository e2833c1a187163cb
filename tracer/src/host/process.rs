//! Another process's ids, mappings and memory, reached through one of its threads. The last two may block.

use std::cell::RefCell;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use foldhash::HashMap;
use rustix::thread::{CapabilitySet, capabilities};
use serde::{Deserialize, Serialize};

const PAGE_BYTES: u64 = 4096;

/// Whether this process may read the files and the memory of other users' processes.
pub fn may_read_others() -> bool {
    let held = capabilities(None).map_or(CapabilitySet::empty(), |sets| sets.effective);
    held.contains(CapabilitySet::SYS_PTRACE)
        && held.intersects(CapabilitySet::DAC_READ_SEARCH | CapabilitySet::DAC_OVERRIDE)
}

/// The pid that a thread's process has in its own namespace.
pub fn own_pid(tid: u32) -> Option<u32> {
    innermost_id(tid, "NStgid:")
}

/// The tid that a thread has in its own namespace.
pub fn own_tid(tid: u32) -> Option<u32> {
    innermost_id(tid, "NSpid:")
}

fn innermost_id(tid: u32, key: &str) -> Option<u32> {
    let status = super::task::status(tid)?;
    let ids = status.lines().rev().find(|line| line.starts_with(key))?;
    ids.split('\t').next_back()?.parse().ok()
}

/// A line of `/proc/PID/maps` that is executable.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub range: Range<u64>,
    pub offset: u64,
    /// Its major and minor numbers.
    pub device: [u32; 2],
    pub inode: u64,
    pub path: OsString,
}

impl Code {
    /// `task` is a thread's id, or `self`.
    pub fn of(task: impl std::fmt::Display) -> io::Result<Vec<Self>> {
        let listing = fs::read(format!("/proc/{task}/maps"))?;
        let lines = listing.split(|&byte| byte == b'\n');
        Ok(lines.filter_map(Self::parse).collect())
    }

    fn parse(line: &[u8]) -> Option<Self> {
        let fields: Vec<_> = line.splitn(6, |&byte| byte == b' ').collect();
        let [range, [_, _, b'x', _], offset, device, inode, path] = fields[..] else {
            return None;
        };
        let number = |word, radix| u64::from_str_radix(str::from_utf8(word).ok()?, radix).ok();
        let mut ends = range.split(|&byte| byte == b'-');
        let mut device = device.split(|&byte| byte == b':');
        let mut part = || Some(number(device.next()?, 16)? as u32);
        Some(Self {
            device: [part()?, part()?],
            range: number(ends.next()?, 16)?..number(ends.next()?, 16)?,
            offset: number(offset, 16)?,
            inode: number(inode, 10)?,
            path: OsStr::from_bytes(path.trim_ascii_start()).into(),
        })
    }
}

/// A process's memory, read without stopping it. A page is read once, so this is for one look.
pub struct Memory {
    file: File,
    pages: RefCell<HashMap<u64, Option<Vec<u8>>>>,
}

impl Memory {
    pub fn of(task: impl std::fmt::Display) -> io::Result<Self> {
        Ok(Self {
            file: File::open(format!("/proc/{task}/mem"))?,
            pages: RefCell::default(),
        })
    }

    pub fn bytes(&self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, address).ok()?;
        Some(bytes)
    }

    /// As many of `len` bytes as can be read.
    pub fn up_to(&self, address: u64, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        let read = self.file.read_at(&mut bytes, address).unwrap_or(0);
        bytes.truncate(read);
        bytes
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let (start, into) = (address - address % PAGE_BYTES, address % PAGE_BYTES);
        let mut pages = self.pages.borrow_mut();
        let page = pages
            .entry(start)
            .or_insert_with(|| self.bytes(start, PAGE_BYTES as usize));
        let word = match page.as_ref()?[into as usize..].first_chunk() {
            Some(word) => *word,
            None => *self.bytes(address, 8)?.first_chunk()?,
        };
        Some(u64::from_ne_bytes(word))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_line_of_maps_keeps_any_path(start: u32, offset: u64, inode: u64, name in prop::collection::vec(11..=255_u8, 0..40)) {
            let (range, path) = (start.into()..u64::from(start) + 4096, [b"/", &name[..]].concat());
            let line = |access| [format!("{:x}-{:x} {access} {offset:08x} fe:01 {inode}    ", range.start, range.end).as_bytes(), &path].concat();
            prop_assert_eq!(Code::parse(&line("rw-p")), None);
            prop_assert_eq!(Code::parse(&line("r-xp")), Some(Code { range: range.clone(), offset, device: [0xfe, 1], inode, path: OsStr::from_bytes(&path).into() }));
        }
    }
}
