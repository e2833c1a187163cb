//! Walks a recording from branches to ranges, and accounts for those that it can't show.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};

use super::aux_trace::{Decoder, Step};
use super::code::{Code, Key, Outcome, Range};
use super::filter::Filter;
use super::notes::{self, Omissions};
use super::search::{self, SearchPaths};
use super::span::{Ending, RecordingStats, Span};
use super::stacks;
use super::summary::SpanCounts;
use crate::perf::Reader;
use crate::perf::attr::SAMPLE_BRANCH_STACK;
use crate::perf::maps::Maps;
use crate::perf::metadata::{AuxTrace, Metadata};
use crate::perf::record::Record;

/// No compiler emits this much code without a branch. A longer span has lost one.
const MAX_SPAN_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(crate) struct Options {
    pub paths: SearchPaths,
    pub objdump: Option<PathBuf>,
    pub with_source: bool,
    pub filter: Filter,
    /// Merge equal ranges, and give this many of the hottest.
    pub summary: Option<usize>,
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(&Range) -> Result<()>;

pub(crate) struct Walk {
    code: Code,
    filter: Filter,
    /// With how many ranges it is to give.
    summary: Option<(SpanCounts, usize)>,
    aux_trace: Option<AuxTrace>,
    omissions: Omissions,
    shown: u64,
}

impl Walk {
    /// Fails if the recording has no branches to walk, or a path in `options` is of no use.
    pub fn new(reader: &Reader, options: Options) -> Result<Self> {
        let Metadata {
            catalog, aux_trace, ..
        } = reader.metadata();
        if aux_trace.is_some() {
            ensure!(
                reader.is_plain_file(),
                "perf decodes a hardware trace only from a plain file: save or decompress the recording first"
            );
        } else if !catalog
            .types()
            .iter()
            .any(|event| stacks::records_every_branch(&event.attr))
        {
            let has_some = catalog
                .types()
                .iter()
                .any(|event| event.attr.has(SAMPLE_BRANCH_STACK));
            let lack = if has_some {
                "only some kinds of branch"
            } else {
                "no branches"
            };
            bail!(catalog.lack(
                lack,
                "perf record -b -- COMMAND`, or `-e intel_pt//u`, or `-e cs_etm//u"
            ));
        }
        Ok(Self {
            code: Code::new(
                options.paths.into_locator()?,
                options.objdump,
                options.with_source,
            ),
            filter: options.filter,
            summary: options.summary.map(|top| (SpanCounts::default(), top)),
            aux_trace: *aux_trace,
            omissions: Omissions::default(),
            shown: 0,
        })
    }

    /// Visits each range in order or, for a summary, by rank. Returns what the user should be told.
    pub fn run(mut self, reader: &mut Reader, path: &Path, visit: Visit) -> Result<Vec<String>> {
        let mut stats = RecordingStats::default();
        match self.aux_trace {
            // Standard input is a plain file here, and perf's own is something else.
            Some(trace) if path == Path::new("-") => self.aux_trace(
                reader,
                &std::fs::canonicalize("/dev/stdin")?,
                trace,
                &mut stats,
                visit,
            )?,
            Some(trace) => self.aux_trace(reader, path, trace, &mut stats, visit)?,
            None => self.stacks(reader, &mut stats, visit)?,
        }
        if let Some((summary, top)) = self.summary {
            summary.rank(top, &mut self.code, visit)?;
        }
        Ok(notes::of(
            &self.code,
            &self.omissions,
            &stats,
            self.shown,
            self.aux_trace.is_some(),
        ))
    }

    fn stacks(
        &mut self,
        reader: &mut Reader,
        stats: &mut RecordingStats,
        visit: Visit,
    ) -> Result<()> {
        let mut maps = Maps::new(reader.metadata());
        reader.try_for_each(|record| {
            maps.apply(&record);
            match record {
                Record::Sample(sample) => {
                    stacks::spans(&sample, &maps, stats, |span| self.span(&maps, span, visit))
                }
                _ => Ok(()),
            }
        })
    }

    fn aux_trace(
        &mut self,
        reader: &mut Reader,
        path: &Path,
        trace: AuxTrace,
        stats: &mut RecordingStats,
        visit: Visit,
    ) -> Result<()> {
        let mut decoder = Decoder::new(path)?;
        let mut everything = Maps::new(reader.metadata());
        Reader::open(path)?.try_for_each(|record| {
            everything.apply(&record);
            Ok(())
        })?;
        for file in everything.files() {
            if let Ok(binary) = search::find(self.code.locator(), file) {
                // Two builds at one path can't both be linked. perf checks the build id of the one that is.
                let _ = decoder.provide(file, &binary.path);
            }
        }

        let mut maps = Maps::new(reader.metadata());
        decoder.run(trace, stats, |step| {
            let (Step::Span(Span { origin, .. }) | Step::Entry(origin, _)) = step;
            // A trace without times is decoded against the last mappings, here as in perf.
            while reader.advance() && reader.next_time_ns() <= origin.time_ns.or(Some(u64::MAX)) {
                reader.pop().inspect(|record| maps.apply(record));
            }
            match step {
                Step::Span(span) => self.span(&maps, span, visit)?,
                Step::Entry(_, address) => {
                    let mapping = maps.find(origin.pid.unwrap_or(0), address);
                    mapping.map(|mapping| self.code.file_index(&mapping.file));
                }
            }
            Ok(())
        })?;
        // CoreSight's decoder yields nothing at all for a file that it lacks, but names it.
        let named: BTreeSet<_> = decoder
            .remarks
            .lines()
            .filter_map(|line| Some(Path::new(line.split_once(" in ")?.1)))
            .collect();
        for file in everything
            .files()
            .filter(|file| named.contains(file.path()))
        {
            self.code.file_index(file);
        }
        Ok(())
    }

    fn span(&mut self, maps: &Maps, span: Span, visit: Visit) -> Result<()> {
        if !self.filter.keeps_origin(span.origin)? {
            return Ok(());
        }
        let Some(mapping) = maps.find(span.origin.pid.unwrap_or(0), span.first) else {
            self.omissions.unmapped += 1;
            return Ok(());
        };
        if !self.filter.keeps_file(&mapping.file) {
            return Ok(());
        }
        let offsets = [span.first, span.last].map(|address| mapping.offset_of(address));
        if span.last >= mapping.end
            || offsets[1]
                .checked_sub(offsets[0])
                .is_none_or(|len| len > MAX_SPAN_BYTES)
        {
            self.omissions.broken += 1;
            return Ok(());
        }
        let key = Key {
            file: self.code.file_index(&mapping.file),
            offsets,
            ending: span.ending,
        };
        // CoreSight's own ranges end at every branch, taken or not. perf joins them, and this undoes it.
        if self.aux_trace == Some(AuxTrace::CoreSight)
            && let Outcome::Block(block) = self.code.get(key)?
            && block.pieces().nth(1).is_some()
        {
            let piece = |distances: [u64; 2]| Key {
                offsets: distances.map(|distance| offsets[0] + distance),
                ending: Ending::Ran,
                ..key
            };
            return block
                .pieces()
                .try_for_each(|distances| self.range(piece(distances), span, visit));
        }
        self.range(key, span, visit)
    }

    fn range(&mut self, key: Key, span: Span, visit: Visit) -> Result<()> {
        match self.code.get(key)? {
            Outcome::Empty => {}
            Outcome::Crosses => self.omissions.broken += 1,
            Outcome::Undecodable => self.omissions.undecodable += 1,
            Outcome::Block(block) => {
                self.code.files[key.file].ranges += 1;
                if self.filter.keeps_symbol(&block) {
                    self.shown += 1;
                    let range = Range {
                        block: &block,
                        origin: span.origin,
                        count: 1,
                        mispredicted: span.mispredicted.map(u64::from),
                    };
                    match &mut self.summary {
                        Some((summary, _)) => summary.add(key, &range),
                        None => visit(&range)?,
                    }
                }
            }
        }
        Ok(())
    }
}
