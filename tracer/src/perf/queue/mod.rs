//! Puts records from several CPUs' buffers in time order.

mod arena;
mod index;
mod members;

use std::io;

use perf_event_open_sys::bindings as abi;

use self::arena::Arena;
use self::index::Index;
use self::members::Members;
use super::bytes::ByteOrder;
use super::catalog::Catalog;
use super::record::{Header, Record, Sample};
use crate::input::{Input, WINDOW_BYTES};

/// Holds records until the caller knows that no older one can come.
pub(crate) struct ReorderQueue {
    order: ByteOrder,
    arena: Arena,
    index: Index,
    members: Members,
    lost_reported: u64,
    lost_in_totals: u64,
    /// Records that belong to no event, or are too short for their contents.
    pub malformed: u64,
}

impl ReorderQueue {
    pub fn new(order: ByteOrder) -> Self {
        Self {
            order,
            arena: Arena::default(),
            index: Index::default(),
            members: Members::default(),
            lost_reported: 0,
            lost_in_totals: 0,
            malformed: 0,
        }
    }

    pub fn newest_ns(&self) -> u64 {
        self.index.newest_ns
    }

    /// The time of the record that came last, if one has since this was last asked.
    pub fn take_last_ns(&mut self) -> Option<u64> {
        self.index.last_ns.take()
    }

    /// Samples that came after newer ones had been handed out.
    pub fn late(&self) -> u64 {
        self.index.late
    }

    /// Events that the kernel dropped, among the records handed out so far.
    pub fn lost(&self) -> u64 {
        self.lost_reported
    }

    /// Takes one of the kernel's records, header included.
    pub fn push(&mut self, catalog: &Catalog, header: Header, record: &[u8]) {
        if header.kind == abi::PERF_RECORD_SAMPLE {
            self.push_samples(catalog, record);
        } else if Record::is_wanted_sideband(header) {
            let body = self.order.bytes(&record[Header::SIZE..]);
            match catalog.owner_of_sideband(body) {
                Some(event) => {
                    let time_ns = event.attr.trailer_time(body);
                    self.index
                        .add(event.index as u32, time_ns, self.arena.end(), header);
                }
                None => self.malformed += 1,
            }
            self.arena.push(record);
        }
    }

    /// Takes all the records that a ring buffer held. Returns how many more they say that it dropped.
    pub fn push_ring(&mut self, catalog: &Catalog, bytes: &[u8]) -> u64 {
        let (mut rest, mut lost) = (self.order.bytes(bytes), 0);
        while let Some(header) = Header::parse(&mut { rest })
            && let Some(record) = rest.take(header.size.max(Header::SIZE))
        {
            if header.kind == abi::PERF_RECORD_LOST {
                let count = record.at(Header::SIZE + 8).and_then(|mut at| at.u64());
                lost += count.unwrap_or(0);
            }
            self.push(catalog, header, record.rest);
        }
        lost
    }

    /// Takes the whole samples that `bytes` starts with, in one copy, and returns their length.
    pub fn push_samples(&mut self, catalog: &Catalog, bytes: &[u8]) -> usize {
        let (samples, end) = (self.order.bytes(bytes), self.arena.end());
        let taken = (self.index).add_samples(catalog, samples, end, &mut self.malformed);
        self.arena.push(&bytes[..taken]);
        taken
    }

    /// The same with no copy: one read of `input`, of which only the first `limit` bytes may be records.
    pub fn read_samples(
        &mut self,
        catalog: &Catalog,
        input: &mut Input,
        limit: usize,
    ) -> io::Result<usize> {
        let end = self.arena.end();
        let taken = input.read_into(self.arena.room(WINDOW_BYTES), |bytes| {
            let samples = self.order.bytes(bytes.get(..limit).unwrap_or(bytes));
            (self.index).add_samples(catalog, samples, end, &mut self.malformed)
        })?;
        self.arena.keep(taken);
        Ok(taken)
    }

    /// Lets the records up to `time_ns` out.
    pub fn release(&mut self, time_ns: u64) {
        self.index.release(time_ns);
    }

    /// Frees the room of the records that were handed out.
    pub fn compact(&mut self) {
        self.index.compact();
        let oldest = self.index.held().iter().map(|entry| entry.position).min();
        self.arena.free_before(oldest.unwrap_or(u64::MAX));
        self.arena.repack(self.index.held_mut());
    }

    pub fn has_released(&self) -> bool {
        !self.index.ready().is_empty()
    }

    pub fn next_time_ns(&self) -> Option<u64> {
        self.index.ready().first().map(|entry| entry.time_ns)
    }

    /// The records that are held, in no particular order.
    pub fn held<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = Record<'a>> {
        self.index.held().iter().filter_map(|entry| {
            let bytes = self.order.bytes(self.arena.get(entry));
            Record::parse(&catalog.types()[entry.event as usize], bytes)
        })
    }

    /// Visits the released samples, up to a record that [`ReorderQueue::pop`] has to deal with.
    pub fn pop_samples<E>(
        &mut self,
        catalog: &Catalog,
        mut visit: impl FnMut(Sample) -> Result<(), E>,
    ) -> Result<(), E> {
        self.pop_samples_as::<true, E>(catalog, &mut visit)?;
        self.pop_samples_as::<false, E>(catalog, &mut visit)
    }

    /// Each form is compiled apart, so that in the usual one `visit` knows which fields are there.
    #[inline(never)]
    fn pop_samples_as<const IS_USUAL: bool, E>(
        &mut self,
        catalog: &Catalog,
        visit: &mut impl FnMut(Sample) -> Result<(), E>,
    ) -> Result<(), E> {
        let (events, order, arena) = (catalog.types(), self.order, &self.arena);
        let mut ready = self.index.ready();
        let mut outcome = Ok(());
        while outcome.is_ok()
            && let [entry, rest @ ..] = ready
            && entry.is_sample
            && (IS_USUAL || !events[entry.event as usize].attr.reads_counts())
            && let Some(body) = order.bytes(arena.get(entry)).at(Header::SIZE)
            && let Some(sample) = match IS_USUAL {
                true => Sample::parse_usual(&events[entry.event as usize], body),
                false => Sample::parse(&events[entry.event as usize], body),
            }
        {
            (ready, outcome) = (rest, visit(sample));
        }
        self.index.leave_ready(ready.len());
        outcome
    }

    /// The oldest record that was released.
    #[inline(always)]
    pub fn pop<'a>(&'a mut self, catalog: &'a Catalog) -> Option<Record<'a>> {
        while let Some(entry) = self.index.pop() {
            let bytes = self.order.bytes(self.arena.get(entry));
            match Record::parse(&catalog.types()[entry.event as usize], bytes) {
                None => self.malformed += 1,
                Some(Record::Lost(mut loss)) => {
                    if loss.is_total {
                        self.lost_in_totals = self.lost_in_totals.saturating_add(loss.count);
                        loss.count = self.lost_in_totals.saturating_sub(self.lost_reported);
                    }
                    self.lost_reported = self.lost_reported.saturating_add(loss.count);
                    if loss.count > 0 {
                        return Some(Record::Lost(loss));
                    }
                }
                Some(Record::Sample(leader)) if leader.event.attr.reads_counts() => {
                    if let Some(sample) = self.members.next(leader, catalog) {
                        self.index.leave_ready(self.index.ready().len() + 1);
                        return Some(Record::Sample(sample));
                    }
                }
                record => return record,
            }
        }
        None
    }
}
