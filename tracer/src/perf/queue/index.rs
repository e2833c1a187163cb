//! Where the records in the queue lie, in the order of time.

use perf_event_open_sys::bindings as abi;

use crate::perf::bytes::ByteOrder::{Big, Little};
use crate::perf::bytes::Bytes;
use crate::perf::catalog::Catalog;
use crate::perf::record::Header;

pub(super) struct Entry {
    pub time_ns: u64,
    /// In the arena.
    pub position: u64,
    pub len: u16,
    pub is_sample: bool,
    pub event: u32,
}

#[derive(Default)]
pub(super) struct Index {
    /// Those before `next` have been handed out, and those before `released` may be.
    entries: Vec<Entry>,
    next: usize,
    released: usize,
    pub newest_ns: u64,
    /// The time of the record that came last.
    pub last_ns: Option<u64>,
    /// The oldest time that has come after a newer one, since the entries were last sorted.
    unsorted_ns: Option<u64>,
    handed_out_ns: u64,
    /// Samples that came after newer ones had been handed out.
    pub late: u64,
}

impl Index {
    /// Lists the whole samples that `bytes` starts with, the first at `position`, and returns their length.
    pub fn add_samples(
        &mut self,
        catalog: &Catalog,
        bytes: Bytes,
        position: u64,
        malformed: &mut u64,
    ) -> usize {
        // With the byte order a constant, each number is one load.
        match bytes.order {
            Little => self.walk(catalog, Little.bytes(bytes.rest), position, malformed),
            Big => self.walk(catalog, Big.bytes(bytes.rest), position, malformed),
        }
    }

    #[inline(always)]
    fn walk(
        &mut self,
        catalog: &Catalog,
        mut bytes: Bytes,
        start: u64,
        malformed: &mut u64,
    ) -> usize {
        let mut position = start;
        while let Some(header) = Header::parse(&mut { bytes })
            && header.kind == abi::PERF_RECORD_SAMPLE
            && let Some(body) = bytes.take(header.size).and_then(|it| it.at(Header::SIZE))
        {
            match catalog.owner_of_sample(body) {
                Some(owner) => {
                    let time_ns = owner.time_offset.and_then(|offset| body.u64_at(offset));
                    self.add(owner.index, time_ns, position, header);
                }
                None => *malformed += 1,
            }
            position += header.size as u64;
        }
        (position - start) as usize
    }

    #[inline(always)]
    pub fn add(&mut self, event: u32, time_ns: Option<u64>, position: u64, header: Header) {
        // A record without a time stays behind those that came before it.
        let time_ns = time_ns
            .filter(|&time| time != 0 && time != u64::MAX)
            .unwrap_or(self.newest_ns);
        let is_sample = header.kind == abi::PERF_RECORD_SAMPLE;
        self.last_ns = Some(time_ns);
        if time_ns >= self.newest_ns {
            self.newest_ns = time_ns;
        } else {
            self.unsorted_ns = Some(self.unsorted_ns.map_or(time_ns, |ns| ns.min(time_ns)));
            self.late += u64::from(is_sample && time_ns < self.handed_out_ns);
        }
        self.entries.push(Entry {
            time_ns,
            position,
            len: header.size as u16,
            is_sample,
            event,
        });
    }

    /// Lets the entries up to `time_ns` out.
    pub fn release(&mut self, time_ns: u64) {
        let held = &mut self.entries[self.next..];
        if let Some(unsorted_ns) = self.unsorted_ns.take() {
            // Whatever is older than that came in order, and so before all the rest.
            let sorted = held.partition_point(|entry| entry.time_ns < unsorted_ns);
            // Each buffer is a sorted run, which the stable sort merges in linear time.
            held[sorted..].sort_by_key(|entry| entry.time_ns);
        }
        let count = held.partition_point(|entry| entry.time_ns <= time_ns);
        self.released = self.next + count;
        if let Some(last) = held[..count].last() {
            self.handed_out_ns = self.handed_out_ns.max(last.time_ns);
        }
    }

    /// Those that have not been handed out.
    pub fn held(&self) -> &[Entry] {
        &self.entries[self.next..]
    }

    pub fn held_mut(&mut self) -> &mut [Entry] {
        &mut self.entries[self.next..]
    }

    /// Those that have been released, and not yet handed out.
    #[inline]
    pub fn ready(&self) -> &[Entry] {
        &self.entries[self.next..self.released]
    }

    #[inline(always)]
    pub fn pop(&mut self) -> Option<&Entry> {
        let entry = self.entries[..self.released].get(self.next)?;
        self.next += 1;
        Some(entry)
    }

    /// Hands out all that are ready but the last `count`.
    pub fn leave_ready(&mut self, count: usize) {
        self.next = self.released - count;
    }

    /// Forgets those that were handed out.
    pub fn compact(&mut self) {
        self.entries.drain(..self.next);
        (self.next, self.released) = (0, self.released - self.next);
    }
}
