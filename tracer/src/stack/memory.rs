//! The jobs that read a live process's memory and its list of mappings. Either may wait behind a page fault that doesn't end.

use std::cell::{Cell, RefCell};
use std::io;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tracer_common::stacks::PAGE_BYTES;

use super::Owner;
use crate::host::process::{Code, Memory};
use crate::worker::{Fault, Job, Subject, Workers};

/// Most stacks are no longer than this.
const STACK_CHUNK_BYTES: u64 = 16 << 10;

pub(super) fn subject(pid: u32) -> Subject {
    Subject::of_process(pid, "memory")
}

#[derive(Serialize, Deserialize)]
pub struct ReadBytes {
    tid: u32,
    address: u64,
    length: u64,
}

impl Job for ReadBytes {
    type Reply = ByteBuf;

    fn run(self, _: u64) -> ByteBuf {
        let memory = Memory::of(self.tid);
        let bytes = memory.map(|memory| memory.up_to(self.address, self.length as usize));
        bytes.unwrap_or_default().into()
    }
}

/// As many of the bytes as can be read.
pub fn read(workers: &Workers, owner: Owner, address: u64, length: u64) -> Result<Vec<u8>, Fault> {
    let job = ReadBytes {
        tid: owner.tid,
        address,
        length,
    };
    workers.run(subject(owner.pid), &job).map(ByteBuf::into_vec)
}

#[derive(Serialize, Deserialize)]
pub struct ListCode {
    tid: u32,
}

impl Job for ListCode {
    /// `None` if that is not permitted.
    type Reply = Option<Vec<Code>>;

    fn run(self, _: u64) -> Self::Reply {
        match Code::of(self.tid) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => None,
            listing => Some(listing.unwrap_or_default()),
        }
    }
}

/// What a process has mapped, or why that is not known. The list is empty if the thread has gone.
pub fn list_code(workers: &Workers, owner: Owner) -> Result<Vec<Code>, String> {
    let listing = workers.run(subject(owner.pid), &ListCode { tid: owner.tid });
    let listing = listing.map_err(|fault| fault.to_string())?;
    listing.ok_or("that is not permitted: use sudo".into())
}

/// Bytes of a stack, from `start` up.
pub struct StackCopy<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl StackCopy<'_> {
    pub fn word(&self, address: u64) -> Option<u64> {
        let rest = self
            .bytes
            .get(address.checked_sub(self.start)? as usize..)?;
        Some(u64::from_le_bytes(*rest.first_chunk()?))
    }
}

/// The stack of a thread that is off its CPU, read as far as it is needed.
pub struct SleepingStack<'a> {
    workers: &'a Workers,
    owner: Owner,
    /// A libc puts a thread's TLS just above its stack, and what follows that is not to be touched.
    thread_pointer: u64,
    chunks: RefCell<Vec<(u64, Vec<u8>)>>,
    pub has_stalled: Cell<bool>,
}

impl<'a> SleepingStack<'a> {
    pub fn of(workers: &'a Workers, owner: Owner, thread_pointer: u64) -> Self {
        Self {
            workers,
            owner,
            thread_pointer,
            chunks: RefCell::default(),
            has_stalled: Cell::new(false),
        }
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut chunks = self.chunks.borrow_mut();
        let word_in = |(start, bytes): &(u64, Vec<u8>)| {
            StackCopy {
                start: *start,
                bytes,
            }
            .word(address)
        };
        if let Some(word) = chunks.iter().rev().find_map(word_in) {
            return Some(word);
        }
        let start = address - address % PAGE_BYTES as u64;
        let to_top = self.thread_pointer.wrapping_sub(start);
        let length = STACK_CHUNK_BYTES.min(to_top).max(address - start + 8);
        let bytes = read(self.workers, self.owner, start, length);
        self.has_stalled.set(bytes.is_err());
        chunks.push((start, bytes.ok()?));
        chunks.last().and_then(word_in)
    }
}
