//! Streams the records of a `perf.data` file in time order, in bounded memory.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::attr::Attr;
use super::bytes::{ByteOrder, Bytes, until_nul};
use super::header::{self, Opened};
use super::inflater::Inflater;
use super::metadata::{AuxTrace, Metadata};
use super::queue::ReorderQueue;
use super::record::{Header, Record};
use super::same_boot;
use crate::input::{Input, MAX_SECTION_BYTES, ReadBuffer};

// The records that perf adds to the kernel's.
const ATTR: u32 = 64;
const TRACING_DATA: u32 = 66;
const BUILD_ID: u32 = 67;
const FINISHED_ROUND: u32 = 68;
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

/// perf ends a round each time that it has emptied every CPU's buffer. One that goes on for longer
/// than this is ended here, so that memory is bounded.
const MAX_ROUND_BYTES: usize = 256 << 20;
/// simpleperf marks no rounds, but merges the buffers as it writes.
const SIMPLEPERF_ROUND_BYTES: usize = 4 << 20;

/// Told the bytes read so far, and the size of the file.
pub(crate) type Progress = Box<dyn FnMut(u64, u64) + Send>;

pub(crate) struct Reader {
    input: Input,
    data_end: Option<u64>,
    inflated: Option<ReadBuffer<Inflater>>,
    contents: Contents,
    max_round_bytes: usize,
    /// The newest time when the last round ended. No record after this round can be older.
    safe_ns: u64,
    at_end: bool,
    progress: Option<Progress>,
}

/// What has been read so far.
struct Contents {
    order: ByteOrder,
    metadata: Metadata,
    queue: ReorderQueue,
    round_bytes: usize,
    /// The pieces of a record that simpleperf had to split.
    split: Vec<u8>,
    warnings: BTreeSet<String>,
}

enum Step {
    More,
    EndOfRound,
    End,
}

impl Reader {
    /// Opens a file, a directory that `perf record --kcore` made, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        let file = match path {
            _ if path == Path::new("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            _ if path.join("data").is_file() => File::open(path.join("data")),
            _ => File::open(path),
        };
        let reader = file.map_err(Into::into).and_then(Self::new);
        reader.with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn new(file: File) -> Result<Self> {
        Self::of(Input::new(file)?)
    }

    pub fn of(input: Input) -> Result<Self> {
        let Opened {
            input,
            order,
            metadata,
            data_end,
            is_simpleperf,
            warnings,
        } = header::open(input)?;
        let queue = ReorderQueue::new(order);
        let mut reader = Self {
            input,
            data_end,
            inflated: None,
            contents: Contents {
                order,
                metadata,
                queue,
                round_bytes: 0,
                split: Vec::new(),
                warnings,
            },
            max_round_bytes: if is_simpleperf {
                SIMPLEPERF_ROUND_BYTES
            } else {
                MAX_ROUND_BYTES
            },
            safe_ns: 0,
            at_end: false,
            progress: None,
        };
        // Pipe mode and simpleperf keep metadata among the first records.
        reader.read_round();
        let Contents {
            metadata,
            queue,
            warnings,
            ..
        } = &mut reader.contents;
        if metadata.catalog.types().is_empty() {
            bail!(
                warnings
                    .pop_first()
                    .unwrap_or("it describes no events".into())
            );
        }
        if metadata.catalog.lacks_formats() {
            warnings.insert(same_boot::borrow_formats(&mut metadata.catalog, queue).into());
        }
        Ok(reader)
    }

    pub fn on_progress(&mut self, progress: Progress) {
        self.progress = Some(progress);
    }

    pub fn metadata(&self) -> &Metadata {
        &self.contents.metadata
    }

    pub fn is_plain_file(&self) -> bool {
        self.input.is_plain_file()
    }

    /// Reads on until [`Reader::pop`] has records to give. `false` at the end of the recording.
    /// Damage ends it early, with a warning.
    pub fn advance(&mut self) -> bool {
        while !self.contents.queue.has_released() && !self.at_end {
            self.read_round();
        }
        self.contents.queue.has_released()
    }

    /// The next record in time order, of those read so far.
    #[inline]
    pub fn pop(&mut self) -> Option<Record<'_>> {
        self.contents.queue.pop(&self.contents.metadata.catalog)
    }

    /// The time of the record that [`Reader::pop`] would give.
    pub fn next_time_ns(&self) -> Option<u64> {
        self.contents.queue.next_time_ns()
    }

    /// Hands every remaining record to `visit`.
    #[inline]
    pub fn try_for_each(&mut self, mut visit: impl FnMut(Record) -> Result<()>) -> Result<()> {
        while self.advance() {
            let Contents {
                queue, metadata, ..
            } = &mut self.contents;
            queue.pop_samples(
                &metadata.catalog,
                #[inline(always)]
                |sample| visit(Record::Sample(sample)),
            )?;
            self.pop().map(&mut visit).transpose()?;
        }
        Ok(())
    }

    /// Events that the kernel dropped during the recording, so far.
    pub fn lost(&self) -> u64 {
        self.contents.queue.lost()
    }

    /// What was wrong with the part that has been read.
    pub fn warnings(&self) -> Vec<String> {
        let queue = &self.contents.queue;
        let counted = [
            (
                queue.lost(),
                "events lost while recording (try a larger `perf record -m`)",
            ),
            (queue.malformed, "malformed records skipped"),
            (queue.late, "samples out of time order"),
        ];
        let counted = counted.into_iter().filter(|&(count, _)| count > 0);
        let counted = counted.map(|(count, what)| format!("{what}: {count}"));
        self.contents
            .warnings
            .iter()
            .cloned()
            .chain(counted)
            .collect()
    }

    fn read_round(&mut self) {
        self.contents.queue.compact();
        self.contents.round_bytes = 0;
        while self.contents.round_bytes < self.max_round_bytes && !self.at_end {
            match self.step() {
                Ok(Step::More) => {}
                Ok(Step::EndOfRound) => break,
                Ok(Step::End) => self.at_end = true,
                Err(error) => {
                    let position = self.input.position();
                    self.contents
                        .warnings
                        .insert(format!("reading stopped at byte {position}: {error:#}"));
                    self.at_end = true;
                }
            }
        }
        let queue = &mut self.contents.queue;
        queue.release(if self.at_end { u64::MAX } else { self.safe_ns });
        self.safe_ns = queue.newest_ns();
        if let Some(progress) = &mut self.progress
            && let Some((done, total)) = self.input.progress()
        {
            progress(done, total);
        }
    }

    /// Reads the samples that are next in the buffer, and then one record of any kind.
    #[inline]
    fn step(&mut self) -> Result<Step> {
        const TRUNCATED: &str = "the recording is truncated";
        let order = self.contents.order;
        let mut is_inside_compressed = false;
        if let Some(inflated) = &mut self.inflated {
            inflated.consume(self.contents.add_samples(inflated.buffered()));
            let start = inflated.peek(Header::SIZE)?;
            is_inside_compressed = !start.is_empty();
            if let Some(header) = Header::parse(&mut order.bytes(start)) {
                ensure!(
                    header.size >= Header::SIZE,
                    "a compressed record is damaged"
                );
                let record = inflated.peek(header.size)?;
                if record.len() == header.size {
                    let step = self.contents.add(header, record);
                    inflated.consume(header.size);
                    return step;
                }
            }
        }

        let left = self
            .data_end
            .map_or(u64::MAX, |end| end.saturating_sub(self.input.position()));
        let buffered = self.input.buffered();
        self.input.consume(
            self.contents
                .add_samples(buffered.get(..left as usize).unwrap_or(buffered)),
        );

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
            return self.contents.add(header, &record);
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
                self.contents.queue.malformed +=
                    u64::from(self.contents.metadata.add_tracing_data(&data).is_none());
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
            _ => step = self.contents.add(header, record)?,
        }
        self.input.consume(header.size);
        Ok(step)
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
