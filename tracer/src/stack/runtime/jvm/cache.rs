//! Keeps the blobs and methods that have been read of one JVM, and reads them again when they may have changed.
//!
//! The JVM frees compiled code and unloads classes, and then puts others at the same addresses. No event tells of that.

use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;
use rustix::time::ClockId;

use super::blob::Blob;
use super::jobs::{FoundBlob, ReadBlobs, ReadMethods};
use super::layout::Layout;
use super::method::Method;
use crate::host::clock::read_ns;
use crate::model::Frame;
use crate::stack::{Owner, memory};
use crate::worker::{Fault, Workers};

/// What has lasted is likely to last. It is trusted for this fraction of its known age more, up to the limit.
const TRUSTED_FRACTION: u64 = 4;
const MAX_TRUSTED_NS: u64 = 1_000_000_000;
/// About what a method keeps for each bytecode that was sampled.
const FRAME_BYTES: usize = 400;

/// When something was first read, and when it was last found to be the same.
#[derive(Clone, Copy)]
struct Seen {
    first_ns: u64,
    last_ns: u64,
}

impl Seen {
    fn at(now_ns: u64) -> Self {
        Self {
            first_ns: now_ns,
            last_ns: now_ns,
        }
    }

    fn holds_at(self, time_ns: u64) -> bool {
        let trusted_ns = (self.last_ns - self.first_ns) / TRUSTED_FRACTION;
        time_ns <= self.last_ns + trusted_ns.min(MAX_TRUSTED_NS)
    }
}

struct KnownMethod {
    method: Method,
    seen: Seen,
    /// By the index of a bytecode.
    frames: HashMap<Option<u32>, Frame>,
}

/// What shows that a method which was read earlier is the one that a frame runs.
#[derive(Clone, Copy)]
pub enum Proof {
    /// It is still trusted at the time of the sample.
    TrustedAt(u64),
    /// It has been read since this time, at which the blob that runs it was first read. A blob keeps its methods loaded.
    ReadSince(u64),
}

pub struct Cache {
    pub layout: Rc<Layout>,
    /// By the start of their code. They don't overlap.
    blobs: BTreeMap<u64, (Rc<Blob>, Seen)>,
    methods: HashMap<u64, KnownMethod>,
    /// About how much memory all that it has read took.
    pub bytes: usize,
    /// How many times it has found that a method was no longer there.
    pub unloads: u64,
}

impl Cache {
    pub fn new(layout: Rc<Layout>) -> Self {
        Self {
            layout,
            blobs: BTreeMap::new(),
            methods: HashMap::default(),
            bytes: 0,
            unloads: 0,
        }
    }

    fn entry_at(&self, address: u64) -> Option<&(Rc<Blob>, Seen)> {
        let (_, entry) = self.blobs.range(..=address).next_back()?;
        entry.0.id.code.contains(&address).then_some(entry)
    }

    /// The blob that was last found at an address.
    pub fn blob_at(&self, address: u64) -> Option<Rc<Blob>> {
        self.entry_at(address).map(|(blob, _)| blob.clone())
    }

    /// The same, if it is still trusted at a time.
    pub fn trusted_blob_at(&self, address: u64, time_ns: u64) -> Option<Rc<Blob>> {
        let (blob, seen) = self.entry_at(address)?;
        seen.holds_at(time_ns).then(|| blob.clone())
    }

    /// What the methods of a blob need. One that has been dropped meanwhile proves nothing.
    pub fn proof_by(&self, blob: &Blob) -> Proof {
        let entry = self.entry_at(blob.id.code.start);
        Proof::ReadSince(entry.map_or(u64::MAX, |(_, seen)| seen.first_ns))
    }

    /// Reads the blobs at some addresses. Once the process has exited, those that were kept stay.
    pub fn read_blobs(
        &mut self,
        workers: &Workers,
        owner: Owner,
        addresses: &[u64],
    ) -> Result<(), Fault> {
        let known = |&address: &u64| (address, self.entry_at(address).map(|it| it.0.id.clone()));
        let job = ReadBlobs {
            owner,
            layout: self.layout.clone(),
            wanted: addresses.iter().map(known).collect(),
        };
        let now_ns = read_ns(ClockId::Monotonic);
        let found = workers.run(memory::subject(owner.pid), &job)?;
        for (&address, found) in addresses.iter().zip(found.into_iter().flatten()) {
            match found {
                FoundBlob::Same => {
                    if let Some((_, (_, seen))) = self.blobs.range_mut(..=address).next_back() {
                        seen.last_ns = now_ns;
                    }
                }
                FoundBlob::New(blob) => {
                    let code = &blob.id.code;
                    self.drop_blobs(code.start, code.end);
                    self.bytes += blob.size();
                    self.blobs.insert(code.start, (blob, Seen::at(now_ns)));
                }
                FoundBlob::Skipped => {}
                FoundBlob::Nothing => self.drop_blobs(address, address.saturating_add(1)),
            }
        }
        Ok(())
    }

    fn drop_blobs(&mut self, start: u64, end: u64) {
        while let Some((&key, (blob, _))) = self.blobs.range(..end).next_back()
            && blob.id.code.end > start
        {
            self.blobs.remove(&key);
        }
    }

    /// Reads those of some methods that are new, or that lack their proof.
    pub fn read_methods(
        &mut self,
        workers: &Workers,
        owner: Owner,
        wanted: impl Iterator<Item = (u64, Proof)>,
    ) -> Result<(), Fault> {
        let is_proven = |(address, proof): &(u64, Proof)| {
            self.methods.get(address).is_some_and(|known| match *proof {
                Proof::TrustedAt(time_ns) => known.seen.holds_at(time_ns),
                Proof::ReadSince(time_ns) => known.seen.last_ns >= time_ns,
            })
        };
        let mut addresses = Vec::from_iter(wanted.filter(|it| !is_proven(it)).map(|it| it.0));
        if addresses.is_empty() {
            return Ok(());
        }
        addresses.sort_unstable();
        addresses.dedup();
        let job = ReadMethods {
            owner,
            layout: self.layout.clone(),
            addresses,
        };
        let now_ns = read_ns(ClockId::Monotonic);
        let found = workers.run(memory::subject(owner.pid), &job)?;
        for (&address, method) in job.addresses.iter().zip(found.into_iter().flatten()) {
            self.keep_method(address, method, now_ns);
        }
        Ok(())
    }

    fn keep_method(&mut self, address: u64, method: Option<Method>, now_ns: u64) {
        if let Some(known) = self.methods.get_mut(&address) {
            if Some(&known.method) == method.as_ref() {
                known.seen.last_ns = now_ns;
                return;
            }
            self.methods.remove(&address);
            self.unloads += 1;
        }
        if let Some(method) = method {
            self.bytes += size_of::<KnownMethod>() + method.size();
            let (seen, frames) = (Seen::at(now_ns), HashMap::default());
            self.methods.insert(
                address,
                KnownMethod {
                    method,
                    seen,
                    frames,
                },
            );
        }
    }

    pub fn method(&self, address: u64) -> Option<&Method> {
        self.methods.get(&address).map(|known| &known.method)
    }

    /// The frame of a method at the bytecode with this index.
    pub fn frame(&mut self, address: u64, index: Option<u32>) -> Option<Frame> {
        let known = self.methods.get_mut(&address)?;
        let frame = known.frames.entry(index).or_insert_with(|| {
            self.bytes += FRAME_BYTES;
            known.method.frame(index)
        });
        Some(frame.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_new_is_read_again_for_each_later_sample_and_what_is_old_each_second() {
        const MS: u64 = 1_000_000;
        let seen = |last_ms| Seen {
            first_ns: 0,
            last_ns: last_ms * MS,
        };
        for (last_ms, trusted_until_ms) in [(0, 0), (40, 50), (60_000, 61_000)] {
            assert!(seen(last_ms).holds_at(trusted_until_ms * MS));
            assert!(!seen(last_ms).holds_at(trusted_until_ms * MS + 1));
        }
    }
}
