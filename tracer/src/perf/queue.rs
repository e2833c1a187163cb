//! Puts records from several CPUs' buffers in time order.

use perf_event_open_sys::bindings as abi;

use super::attr::{Catalog, EventType};
use super::bytes::{ByteOrder, Bytes};
use super::record::{Header, Record, Sample};

struct Entry {
    time_ns: u64,
    /// Counted from the first byte ever pushed.
    position: u64,
    len: u16,
    is_sample: bool,
    event: u32,
}

/// Whole records in order of arrival. Two buffers take turns, so that no record is ever moved.
#[derive(Default)]
struct Arena {
    older: Vec<u8>,
    newer: Vec<u8>,
    newer_start: u64,
}

/// Holds records until the caller knows that no older one can come.
pub(crate) struct ReorderQueue {
    order: ByteOrder,
    arena: Arena,
    /// Those before `next` have been handed out, and those before `released` may be.
    entries: Vec<Entry>,
    next: usize,
    released: usize,
    newest_ns: u64,
    /// The oldest time that has come after a newer one, since the entries were last sorted.
    unsorted_ns: u64,
    /// The time of the record that came last.
    pub last_ns: u64,
    handed_out_ns: u64,
    lost_reported: u64,
    lost_in_totals: u64,
    /// Records that belong to no event, or are too short for their contents.
    pub malformed: u64,
    /// Samples that came after newer ones had been handed out.
    pub late: u64,
}

impl ReorderQueue {
    pub fn new(order: ByteOrder) -> Self {
        Self {
            order,
            arena: Arena::default(),
            entries: Vec::new(),
            next: 0,
            released: 0,
            newest_ns: 0,
            unsorted_ns: u64::MAX,
            last_ns: 0,
            handed_out_ns: 0,
            lost_reported: 0,
            lost_in_totals: 0,
            malformed: 0,
            late: 0,
        }
    }

    pub fn newest_ns(&self) -> u64 {
        self.newest_ns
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
                Some(event) => self.enter(event, event.attr.trailer_time(body), self.arena.end(), header),
                None => self.malformed += 1,
            }
            self.arena.newer.extend_from_slice(record);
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
        // With the byte order a constant, each number is one load.
        let taken = match self.order {
            ByteOrder::Little => self.enter_samples(catalog, ByteOrder::Little.bytes(bytes)),
            ByteOrder::Big => self.enter_samples(catalog, ByteOrder::Big.bytes(bytes)),
        };
        self.arena.newer.extend_from_slice(&bytes[..taken]);
        taken
    }

    /// Lists the whole samples that `bytes` starts with, which will lie at the arena's present end.
    #[inline(always)]
    fn enter_samples(&mut self, catalog: &Catalog, bytes: Bytes) -> usize {
        let (mut rest, mut position) = (bytes, self.arena.end());
        while let Some(header) = Header::parse(&mut { rest })
            && header.kind == abi::PERF_RECORD_SAMPLE
            && let Some(body) = { rest }.take(header.size).and_then(|it| it.at(Header::SIZE))
        {
            match catalog.owner_of_sample(body) {
                Some(event) => {
                    let time_ns = event.time_offset.and_then(|at| body.u64_at(at));
                    self.enter(event, time_ns, position, header);
                }
                None => self.malformed += 1,
            }
            rest.rest = &rest.rest[header.size..];
            position += header.size as u64;
        }
        bytes.rest.len() - rest.rest.len()
    }

    /// Lists a record that will lie at `position` in the arena.
    #[inline(always)]
    fn enter(&mut self, event: &EventType, time_ns: Option<u64>, position: u64, header: Header) {
        // A record without a time stays behind those that came before it.
        let time_ns = time_ns
            .filter(|&time| time != 0 && time != u64::MAX)
            .unwrap_or(self.newest_ns);
        let is_sample = header.kind == abi::PERF_RECORD_SAMPLE;
        self.last_ns = time_ns;
        if time_ns >= self.newest_ns {
            self.newest_ns = time_ns;
        } else {
            self.unsorted_ns = self.unsorted_ns.min(time_ns);
            self.late += u64::from(is_sample && time_ns < self.handed_out_ns);
        }
        self.entries.push(Entry {
            time_ns,
            position,
            len: header.size as u16,
            is_sample,
            event: event.index as u32,
        });
    }

    /// Lets the records up to `time_ns` out.
    pub fn release(&mut self, time_ns: u64) {
        self.sort();
        self.released =
            self.next + self.entries[self.next..].partition_point(|entry| entry.time_ns <= time_ns);
        if let Some(last) = self.entries[self.next..self.released].last() {
            self.handed_out_ns = self.handed_out_ns.max(last.time_ns);
        }
    }

    fn sort(&mut self) {
        let unsorted_ns = std::mem::replace(&mut self.unsorted_ns, u64::MAX);
        let held = &mut self.entries[self.next..];
        // Whatever is older than that came in order, and so before all the rest.
        let sorted = held.partition_point(|entry| entry.time_ns < unsorted_ns);
        // Each buffer is a sorted run, which the stable sort merges in linear time.
        held[sorted..].sort_by_key(|entry| entry.time_ns);
    }

    /// Frees the room of the records that were handed out.
    pub fn compact(&mut self) {
        self.entries.drain(..self.next);
        (self.next, self.released) = (0, self.released - self.next);

        let oldest = self.entries.iter().map(|entry| entry.position).min();
        self.arena.free_before(oldest.unwrap_or(u64::MAX));
    }

    pub fn has_released(&self) -> bool {
        self.next < self.released
    }

    pub fn next_time_ns(&self) -> Option<u64> {
        self.entries[self.next..self.released]
            .first()
            .map(|entry| entry.time_ns)
    }

    /// The records that are held, in no particular order.
    pub fn held<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = Record<'a>> {
        self.entries[self.next..].iter().filter_map(|entry| {
            let bytes = self.order.bytes(self.arena.get(entry));
            Record::parse(&catalog.types()[entry.event as usize], bytes)
        })
    }

    /// Visits the released samples, up to a record that [`ReorderQueue::pop`] has to deal with.
    #[inline(always)]
    pub fn pop_samples<E>(
        &mut self,
        catalog: &Catalog,
        mut visit: impl FnMut(Sample) -> Result<(), E>,
    ) -> Result<(), E> {
        for entry in self.entries[self.next..self.released]
            .iter()
            .take_while(|entry| entry.is_sample)
        {
            let body = self.order.bytes(self.arena.get(entry)).at(Header::SIZE);
            let Some(body) = body else { break };
            let event = &catalog.types()[entry.event as usize];
            // Each call of `visit` is compiled apart, so the first knows which fields are there.
            if let Some(sample) = Sample::parse_usual(event, body) {
                self.next += 1;
                visit(sample)?;
            } else if let Some(sample) = Sample::parse(event, body) {
                self.next += 1;
                visit(sample)?;
            } else {
                break;
            }
        }
        Ok(())
    }

    /// The oldest record that was released.
    #[inline(always)]
    pub fn pop<'a>(&'a mut self, catalog: &'a Catalog) -> Option<Record<'a>> {
        while self.next < self.released {
            let entry = &self.entries[self.next];
            self.next += 1;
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
                record => return record,
            }
        }
        None
    }
}

impl Arena {
    fn end(&self) -> u64 {
        self.newer_start + self.newer.len() as u64
    }

    /// Starts a new buffer if nothing from `position` on lies in the older one.
    fn free_before(&mut self, position: u64) {
        if position >= self.newer_start {
            self.newer_start = self.end();
            std::mem::swap(&mut self.older, &mut self.newer);
            self.newer.clear();
        }
    }

    #[inline(always)]
    fn get(&self, entry: &Entry) -> &[u8] {
        let from = match entry.position.checked_sub(self.newer_start) {
            Some(offset) => &self.newer[offset as usize..],
            None => &self.older[self.older.len() - (self.newer_start - entry.position) as usize..],
        };
        &from[..entry.len.into()]
    }
}
