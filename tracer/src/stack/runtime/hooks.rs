//! What the runtimes have in common whose frames the hooks must read at the sample, since a copy of the stack doesn't hold them.
//!
//! The reader finds such a runtime in a native stack, and tells the hooks its layout. From then on they send an attachment before each sample.

use std::collections::VecDeque;

use aya::maps::MapData;
use foldhash::HashMap;
use tracer_common::stacks::{self, Attachment, Sample};

use crate::host::process::Memory;

/// How many images of one runtime are known at once. The oldest is forgotten, until its next sample.
pub const MAX_IMAGES: u32 = 1024;
/// An attachment whose sample was lost is never taken, so those that wait are dropped at this many.
const MAX_WAITING: usize = 1024;

/// What is known of each *image*: a process with those that it forks, which all have a runtime at one address.
/// The hooks' map has a layout of `N` bytes for those that they can read.
pub struct Images<T, const N: usize> {
    in_hooks: aya::maps::HashMap<MapData, u64, [u8; N]>,
    known: HashMap<u64, T>,
    oldest_first: VecDeque<u64>,
}

impl<T, const N: usize> Images<T, N> {
    pub fn new(map: aya::maps::Map) -> anyhow::Result<Self> {
        Ok(Self {
            in_hooks: map.try_into()?,
            known: HashMap::default(),
            oldest_first: VecDeque::new(),
        })
    }

    pub fn get(&self, image: u64) -> Option<&T> {
        self.known.get(&image)
    }

    /// Returns whether the hooks can now read it.
    pub fn insert(&mut self, image: u64, known: T, layout: Option<[u8; N]>) -> bool {
        if self.known.insert(image, known).is_none() {
            self.oldest_first.push_back(image);
        }
        let is_full = self.oldest_first.len() > MAX_IMAGES as usize;
        // The map has room for all that are known, and a key that it lacks needs no removing.
        if let Some(oldest) = self.oldest_first.pop_front_if(|_| is_full) {
            self.known.remove(&oldest);
            let _ = self.in_hooks.remove(&oldest);
        }
        let _ = self.in_hooks.remove(&image);
        layout.is_some_and(|layout| self.in_hooks.insert(image, layout, 0).is_ok())
    }
}

/// The attachments of one kind that wait for their samples.
pub struct Attachments {
    kind: u64,
    /// By thread, with their times.
    waiting: HashMap<u64, (u64, Vec<u8>)>,
}

impl Attachments {
    pub fn of_kind(kind: u64) -> Self {
        Self {
            kind,
            waiting: HashMap::default(),
        }
    }

    /// Returns whether a record of the ring is of this kind, and so is kept.
    pub fn keep(&mut self, kind: u64, record: &[u8]) -> bool {
        if kind != self.kind {
            return false;
        }
        if self.waiting.len() == MAX_WAITING {
            self.waiting.clear();
        }
        let head: Attachment = bytemuck::pod_read_unaligned(&record[..size_of::<Attachment>()]);
        (self.waiting).insert(head.tid, (head.time_ns, record.into()));
        true
    }

    /// A sample's record, with its head.
    pub fn take(&mut self, sample: &Sample) -> Option<Vec<u8>> {
        let (time_ns, record) = self.waiting.remove(&sample.tid.into())?;
        (time_ns == sample.time_ns).then_some(record)
    }
}

/// Lets the code that the hooks use read a process from outside.
pub struct Words<'a>(pub &'a Memory);

impl stacks::Memory for Words<'_> {
    fn word(&self, address: u64) -> u64 {
        self.0.word(address).unwrap_or(0)
    }
}
