//! Reads files of dumps in order, within a window, and passes over what is damaged or repeated.

use std::path::Path;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::ahead::{ReadAhead, Record};
use super::coverage::Coverage;
use super::decoder::{Decoded, Decoder};
use super::files::{Stored, warn};
use super::head::{Head, NewerSchema};
use super::records::{self, Place, Records};
use super::search;
use crate::model::{InputStats, Interval, TimeFilter};

/// A file with more damaged lines in a row than this holds something other than dumps.
const MAX_DAMAGED_IN_A_ROW: u64 = 20;
/// Damaged lines past this many are only counted.
const MAX_WARNINGS: u64 = 5;

/// Files of dumps, each run's in the order of time.
pub struct Archive(pub(super) Vec<Stored>);

impl Archive {
    pub fn new(mut files: Vec<Stored>) -> Self {
        files.sort_by_key(|file| file.first.as_ref().map_or(Timestamp::MAX, |head| head.end));
        Self(files)
    }

    /// Makes it possible to read more than once, even from a pipe.
    pub fn keep(&mut self) -> Result<()> {
        self.0.iter_mut().try_for_each(Stored::keep)
    }

    /// The ends of the first and the last interval.
    pub fn span(&mut self) -> Result<Option<(Timestamp, Timestamp)>> {
        self.keep()?;
        let mut span: Option<(Timestamp, Timestamp)> = None;
        let mut include = |end| {
            span = Some(span.map_or((end, end), |(first, last)| (first.min(end), last.max(end))))
        };
        for at in 0..self.0.len() {
            let is_continued = self.neighbours(at)[1].is_some();
            let file = &mut self.0[at];
            file.first.iter().for_each(|head| include(head.end));
            if is_continued && !file.is_plain {
                continue;
            }
            let has_first = file.first.is_some();
            file.read(|records, _| {
                if has_first && let Some((_, last)) = search::survey(records)? {
                    include(last.end);
                    return Ok(());
                }
                while records.advance()? {
                    Head::parse(&records.text)
                        .into_iter()
                        .for_each(|head| include(head.end));
                }
                Ok(())
            })?;
        }
        Ok(span)
    }

    /// Gives each interval in the window to `take`, once.
    pub fn read(
        &mut self,
        window: TimeFilter,
        mut take: impl FnMut(Interval) -> Result<()>,
    ) -> Result<InputStats> {
        // Reading may take long, and doesn't see the dumps that are written meanwhile.
        let now = Timestamp::now();
        let mut pass = Pass {
            window,
            ..Pass::default()
        };
        for at in 0..self.0.len() {
            if !window.is_whole() {
                if let Some(first) = &self.0[at].first
                    && !window.holds(first.end)
                {
                    pass.coverage.pass_over(first, window);
                }
                let [before, after] = self.neighbours(at);
                if self.0[at].is_outside(window, before, after) {
                    continue;
                }
            }
            let file = &mut self.0[at];
            if !file.read(|records, path| pass.read(records, path, &mut take))? {
                warn(&file.path, "skipped: it has been deleted");
            }
        }
        pass.coverage.settle(window, now, &mut pass.stats);
        Ok(InputStats {
            window,
            selections: pass.decoder.selections,
            top: pass.decoder.top,
            unbalanced: pass.decoder.unbalanced,
            lacks_idle: pass.decoder.lacks_idle,
            ..pass.stats
        })
    }

    /// The first dumps of the files that come before and after one, in its run.
    fn neighbours(&self, at: usize) -> [Option<&Head>; 2] {
        let run = self.0[at].first.as_ref().map(|head| &head.run);
        let is_of_run = |head: &&Head| Some(&head.run) == run;
        let before = self.0[..at]
            .iter()
            .rev()
            .filter_map(|file| file.first.as_ref())
            .find(is_of_run);
        let after = self.0[at + 1..]
            .iter()
            .filter_map(|file| file.first.as_ref())
            .find(is_of_run);
        [before, after]
    }
}

#[derive(Default)]
struct Pass {
    window: TimeFilter,
    decoder: Decoder,
    coverage: Coverage,
    stats: InputStats,
}

impl Pass {
    fn read(
        &mut self,
        records: &mut Records,
        path: &Path,
        take: &mut impl FnMut(Interval) -> Result<()>,
    ) -> Result<()> {
        let survey = match self.window.is_whole() {
            true => None,
            false => search::survey(records)?,
        };
        if let Some((len, _)) = survey {
            search::skip_to(records, len, self.window)?;
        }
        let mut damaged_in_a_row = 0;
        let mut ahead = ReadAhead::new(records);
        while let Some(record) = ahead.next(&self.decoder, |head| self.wants(head))? {
            let Record {
                text,
                place,
                decoded,
            } = record;
            let mut outcome = self.decode(&text, decoded);
            if let Err(error) = outcome {
                ensure!(!error.is::<NewerSchema>(), "{place}: {error}");
                damaged_in_a_row += 1;
                ensure!(
                    damaged_in_a_row <= MAX_DAMAGED_IN_A_ROW,
                    "it doesn't hold dumps: {place}: {error:#}"
                );
                self.skip(path, place, &error);
                // After a crash, the next run's first dump may be on the same line as the torn one.
                let glued = memchr::memmem::rfind(&text, b"{\"schema\"").filter(|&at| at > 0);
                outcome = glued.map_or(Err(error), |at| self.decode(&text[at..], None));
            }
            let Ok((end, interval)) = outcome else {
                continue;
            };
            damaged_in_a_row = 0;
            if survey.is_some() && self.window.ends_before(end) {
                break;
            }
            interval.map_or(Ok(()), &mut *take)?;
        }
        if records.input.was_cut() && damaged_in_a_row == 0 {
            self.stats.damaged += 1;
            warn(
                path,
                "a compressed frame is cut short or damaged, so the dumps from there on are missing",
            );
        }
        Ok(())
    }

    fn wants(&self, head: &Head) -> bool {
        self.window.holds(head.end) && !self.coverage.has(head)
    }

    /// A dump's end, and its interval if that is wanted and new. A worker may have `decoded` it already.
    fn decode(
        &mut self,
        text: &[u8],
        decoded: Option<Decoded>,
    ) -> Result<(Timestamp, Option<Interval>)> {
        let head = Head::parse(text)?;
        if !self.window.holds(head.end) {
            self.coverage.pass_over(&head, self.window);
            return Ok((head.end, None));
        }
        if self.coverage.has(&head) && records::bare(text).ends_with(b"}") {
            self.stats.duplicates += 1;
            return Ok((head.end, None));
        }
        let interval = match decoded {
            Some(decoded) => self.decoder.note(decoded),
            None => self.decoder.decode(text, &head)?,
        };
        self.coverage.add(&head, &interval);
        self.stats.intervals += 1;
        Ok((head.end, Some(interval)))
    }

    fn skip(&mut self, path: &Path, place: Place, error: &anyhow::Error) {
        self.stats.damaged += 1;
        if self.stats.damaged > MAX_WARNINGS {
            return;
        }
        match error.downcast_ref::<serde_json::Error>() {
            Some(error) if error.is_eof() => {
                warn(path, format_args!("{place} is torn, and was skipped"))
            }
            _ => warn(
                path,
                format_args!("{place} is no dump, and was skipped: {error:#}"),
            ),
        }
    }
}
