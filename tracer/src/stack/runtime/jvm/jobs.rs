//! The jobs that read a live JVM: its layout, its blobs, its methods and its locks' owners.

use std::io;
use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::blob::{Blob, BlobId};
use super::layout::{Layout, NoLayout};
use super::method::Method;
use super::owners;
use super::vm_structs::{Exports, VmStructs};
use crate::host::process::Memory;
use crate::stack::Owner;
use crate::stack::runtime::interface::LockOwner;
use crate::worker::Job;

/// The blobs or the methods of one stack take far less.
const MAX_REPLY_BYTES: usize = 8 << 20;

/// The sampled thread may have exited, or else the leader.
fn memory_of(owner: Owner) -> io::Result<Memory> {
    Memory::of(owner.tid).or_else(|_| Memory::of(owner.pid))
}

/// Reads each item. `None` if the process has exited, which says nothing of what was there before.
fn read_each<T, R>(
    owner: Owner,
    layout: &Layout,
    items: Vec<T>,
    mut read: impl FnMut(&Memory, T) -> R,
) -> Option<Vec<R>> {
    let memory = memory_of(owner).ok()?;
    let found = items.into_iter().map(|it| read(&memory, it)).collect();
    memory.bytes(layout.call_stub_return, 1).map(|_| found)
}

#[derive(Serialize, Deserialize)]
pub struct ReadLayout {
    pub owner: Owner,
    pub exports: Exports,
}

impl Job for ReadLayout {
    type Reply = Result<Layout, NoLayout>;

    fn run(self, _: u64) -> Self::Reply {
        let memory = memory_of(self.owner).map_err(|error| match error.kind() {
            io::ErrorKind::PermissionDenied => NoLayout::Denied,
            _ => NoLayout::NotRunning,
        })?;
        Layout::read(&memory, &self.exports)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadBlobs {
    pub owner: Owner,
    pub layout: Rc<Layout>,
    /// Addresses in code, each with the blob that was there before.
    pub wanted: Vec<(u64, Option<BlobId>)>,
}

#[derive(Serialize, Deserialize)]
pub enum FoundBlob {
    Same,
    New(Rc<Blob>),
    Nothing,
    /// It has been told for an earlier address, or the reply is full.
    Skipped,
}

impl Job for ReadBlobs {
    type Reply = Option<Vec<FoundBlob>>;

    fn run(self, _: u64) -> Self::Reply {
        let (layout, mut told, mut bytes) = (&*self.layout, Vec::<Range<u64>>::new(), 0);
        let find = |memory: &Memory, (address, known): (u64, Option<BlobId>)| {
            if bytes > MAX_REPLY_BYTES || told.iter().any(|code| code.contains(&address)) {
                return FoundBlob::Skipped;
            }
            let Some(id) = BlobId::at(memory, layout, address) else {
                return FoundBlob::Nothing;
            };
            told.push(id.code.clone());
            if Some(&id) == known.as_ref() {
                return FoundBlob::Same;
            }
            let blob = Blob::read(memory, layout, id);
            bytes += blob.as_ref().map_or(0, Blob::size);
            blob.map_or(FoundBlob::Nothing, |blob| FoundBlob::New(blob.into()))
        };
        read_each(self.owner, layout, self.wanted, find)
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadMethods {
    pub owner: Owner,
    pub layout: Rc<Layout>,
    pub addresses: Vec<u64>,
}

impl Job for ReadMethods {
    type Reply = Option<Vec<Option<Method>>>;

    fn run(self, _: u64) -> Self::Reply {
        let (layout, mut bytes) = (&*self.layout, 0);
        read_each(self.owner, layout, self.addresses, |memory, address| {
            (bytes <= MAX_REPLY_BYTES).then_some(())?;
            Method::read(memory, layout, address).inspect(|method| bytes += method.size())
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadOwners {
    pub owner: Owner,
    pub layout: Rc<Layout>,
    pub exports: Rc<Exports>,
}

impl Job for ReadOwners {
    type Reply = Option<Vec<LockOwner>>;

    fn run(self, _: u64) -> Self::Reply {
        let memory = memory_of(self.owner).ok()?;
        let structs = VmStructs::read(&memory, &self.exports)?;
        owners::read(&memory, &structs, &self.layout)
    }
}
