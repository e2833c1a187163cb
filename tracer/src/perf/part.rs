//! Reads the records of one file of a recording, and sorts perf's own from the kernel's.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use perf_event_open_sys::bindings::PERF_RECORD_SAMPLE;

use super::attr::Attr;
use super::bytes::{ByteOrder, Bytes, until_nul};
use super::inflater::Inflater;
use super::metadata::{AuxTrace, Metadata};
use super::queue::ReorderQueue;
use super::record::Header;
use crate::input::{Input, MAX_SECTION_BYTES, ReadBuffer};

// The records that perf adds to the kernel's.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
const ID_INDEX: u32 = 69;
const AUXTRACE_INFO: u32 = 70;
const AUXTRACE: u32 = 71;
const EVENT_UPDATE: u32 = 78;
const FEATURE: u32 = 80;
const COMPRESSED: u32 = 81;
const COMPRESSED2: u32 = 83;
/// Well past the last type that perf has given out. Anything higher is not a record.
const LAST_PERF_KIND: u32 = 255;

// simpleperf's own, which keep the upper half of their size in `misc`.
const SIMPLEPERF_KINDS: std::ops::Range<u32> = 32769..33024;
const SPLIT: u32 = 32772;
const SPLIT_END: u32 = 32773;
const EVENT_IDS: u32 = 32774;
const SIMPLEPERF_TRACING_DATA: u32 = 32777;

/// One file. Only `perf record --threads` makes more than one.
pub(super) struct Part {
    pub input: Input,
    data_end: Option<u64>,
    inflated: Option<ReadBuffer<Inflater>>,
    /// The time of the last record that was read from it.
    pub reached_ns: u64,
    pub at_end: bool,
}

/// What has been read so far.
pub(super) struct Contents {
    pub order: ByteOrder,
    pub metadata: Metadata,
    pub queue: ReorderQueue,
    pub round_bytes: usize,
    /// The pieces of a record that simpleperf had to split.
    pub split: Vec<u8>,
    pub warnings: BTreeSet<String>,
}

pub(super) enum Step {
    More,
    EndOfRound,
    End,
}

impl Part {
    pub fn new(input: Input, data_end: Option<u64>) -> Self {
        Self {
            input,
            data_end,
            inflated: None,
            reached_ns: 0,
            at_end: false,
        }
    }

    /// Reads the samples that are next in the buffer, and then more of them, or one record of any kind.
    #[inline]
    pub fn step(&mut self, contents: &mut Contents) -> Result<Step> {
        const TRUNCATED: &str = "the recording is truncated";
        let order = contents.order;
        let mut is_inside_compressed = false;
        if let Some(inflated) = &mut self.inflated {
            inflated.consume(contents.add_samples(inflated.buffered()));
            let start = inflated.peek(Header::SIZE)?;
            is_inside_compressed = !start.is_empty();
            if let Some(header) = Header::parse(&mut order.bytes(start)) {
                ensure!(
                    header.size >= Header::SIZE,
                    "a compressed record is damaged"
                );
                let record = inflated.peek(header.size)?;
                if record.len() == header.size {
                    let step = contents.add(header, record);
                    inflated.consume(header.size);
                    return step;
                }
            }
        }

        let left = self.left();
        let buffered = self.input.buffered();
        self.input
            .consume(contents.add_samples(buffered.get(..left).unwrap_or(buffered)));
        if self.is_within_sample(order) && self.read_samples(contents)? > 0 {
            return Ok(Step::More);
        }

        let at_data_end = self
            .data_end
            .is_some_and(|end| self.input.position() >= end);
        let start = self.input.peek(Header::SIZE)?;
        if at_data_end || (start.is_empty() && self.data_end.is_none()) {
            ensure!(!is_inside_compressed, TRUNCATED);
            return Ok(Step::End);
        }
        let header = Header::parse(&mut order.bytes(start)).context(TRUNCATED)?;
        if SIMPLEPERF_KINDS.contains(&header.kind) {
            let size = u64::from(header.misc) << 16 | header.size as u64;
            ensure!(size >= Header::SIZE as u64, "what follows is not a record");
            let record = self.input.read_section(size)?.context(TRUNCATED)?;
            return contents.add(header, &record);
        }
        ensure!(
            header.size >= Header::SIZE && header.kind <= LAST_PERF_KIND,
            "what follows is not a record"
        );
        let record = self.input.peek(header.size)?;
        ensure!(record.len() == header.size, TRUNCATED);

        // Two kinds of record are followed by data that their size leaves out.
        let mut body = order.bytes(&record[Header::SIZE..]);
        let mut step = Step::More;
        match header.kind {
            TRACING_DATA if header.size <= 16 => {
                let len = body.u32().context(TRUNCATED)?;
                self.input.consume(header.size);
                let data = self.input.read_section(len.into())?.context(TRUNCATED)?;
                contents.queue.malformed +=
                    u64::from(contents.metadata.add_tracing_data(&data).is_none());
                return Ok(step);
            }
            AUXTRACE => {
                let len = body.u64().context(TRUNCATED)?;
                self.input.consume(header.size);
                let end = self.input.position().saturating_add(len);
                self.input.seek(end)?;
                ensure!(self.input.position() == end, TRUNCATED);
                return Ok(step);
            }
            COMPRESSED | COMPRESSED2 => {
                if header.kind == COMPRESSED2 {
                    body = body
                        .u64()
                        .and_then(|len| body.take(len))
                        .context("a compressed record is damaged")?;
                }
                let inflated = match &mut self.inflated {
                    Some(inflated) => inflated,
                    none => none.insert(ReadBuffer::new(Inflater::new()?)),
                };
                inflated.source.feed(body.rest);
            }
            _ => step = contents.add(header, record)?,
        }
        self.input.consume(header.size);
        Ok(step)
    }

    /// How many more bytes may be records.
    fn left(&self) -> usize {
        let left = |end: u64| end.saturating_sub(self.input.position()) as usize;
        self.data_end.map_or(usize::MAX, left)
    }

    /// Whether the buffer ends within a sample, or too early to tell. Then more samples are likely.
    fn is_within_sample(&self, order: ByteOrder) -> bool {
        let buffered = self.input.buffered();
        Header::parse(&mut order.bytes(buffered))
            .is_none_or(|next| next.kind == PERF_RECORD_SAMPLE && next.size > buffered.len())
    }

    fn read_samples(&mut self, contents: &mut Contents) -> Result<usize> {
        let (catalog, left) = (&contents.metadata.catalog, self.left());
        let taken = (contents.queue).read_samples(catalog, &mut self.input, left)?;
        contents.round_bytes += taken;
        Ok(taken)
    }
}

impl Contents {
    fn add_samples(&mut self, bytes: &[u8]) -> usize {
        let taken = self.queue.push_samples(&self.metadata.catalog, bytes);
        self.round_bytes += taken;
        taken
    }

    #[inline]
    fn add(&mut self, header: Header, record: &[u8]) -> Result<Step> {
        match header.kind {
            ..ATTR => {
                // With the queue's own entry, so that a flood of tiny records is bounded too.
                self.round_bytes += record.len() + 24;
                self.queue.push(&self.metadata.catalog, header, record);
            }
            FINISHED_ROUND => return Ok(Step::EndOfRound),
            _ => self.add_metadata(header, self.order.bytes(&record[Header::SIZE..]))?,
        }
        Ok(Step::More)
    }

    fn add_metadata(&mut self, header: Header, mut body: Bytes) -> Result<()> {
        const UPDATE_NAME: u64 = 2;
        let catalog = &mut self.metadata.catalog;
        let mut is_sound = true;
        match header.kind {
            ATTR => {
                let index = catalog
                    .add(Attr::parse(&mut body).context("an event's description is damaged")?)?;
                body.u64s().try_for_each(|id| catalog.add_id(index, id))?;
            }
            EVENT_IDS => {
                let _count = body.u64();
                while let (Some(index), Some(id)) = (body.u64(), body.u64()) {
                    catalog.add_id(index as usize, id)?;
                }
            }
            EVENT_UPDATE => {
                if let (Some(UPDATE_NAME), Some(index)) =
                    (body.u64(), body.u64().and_then(|id| catalog.index_of(id)))
                {
                    catalog.rename(index, until_nul(body.rest));
                }
            }
            FEATURE => {
                is_sound = body
                    .u64()
                    .and_then(|feature| self.metadata.add_feature(feature, body))
                    .is_some()
            }
            BUILD_ID => is_sound = self.metadata.add_build_id(header, body).is_some(),
            ID_INDEX => is_sound = self.metadata.add_id_index(body).is_some(),
            AUXTRACE_INFO => self.metadata.aux_trace = body.u32().and_then(AuxTrace::of_type),
            // simpleperf keeps the data inside the record, after its length.
            TRACING_DATA | SIMPLEPERF_TRACING_DATA => {
                is_sound = body
                    .at(4)
                    .and_then(|data| self.metadata.add_tracing_data(data.rest))
                    .is_some();
            }
            SPLIT => {
                self.split.extend_from_slice(body.rest);
                ensure!(
                    self.split.len() as u64 <= MAX_SECTION_BYTES,
                    "a split record is too large"
                );
            }
            SPLIT_END => {
                let whole = std::mem::take(&mut self.split);
                let mut whole = self.order.bytes(&whole);
                if let Some(header) = Header::parse(&mut whole)
                    .filter(|header| !matches!(header.kind, SPLIT | SPLIT_END))
                {
                    self.add_metadata(header, whole)?;
                }
            }
            _ => {}
        }
        self.queue.malformed += u64::from(!is_sound);
        Ok(())
    }
}
