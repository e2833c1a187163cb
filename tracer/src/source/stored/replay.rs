//! Any interval of a recording by its number, with only an index in memory.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::Archive;
use super::decoder::Decoder;
use super::head::{Head, NewerSchema};
use crate::model::Interval;

struct Entry {
    end: Timestamp,
    file: usize,
    offset: u64,
}

pub struct Replay {
    archive: Archive,
    decoder: Decoder,
    /// In the order of time.
    entries: Vec<Entry>,
}

impl Replay {
    pub fn new(mut archive: Archive) -> Result<Self> {
        archive.keep()?;
        let (mut entries, mut seen) = (Vec::new(), HashSet::new());
        for (file, stored) in archive.0.iter_mut().enumerate() {
            stored.read(|records, _| {
                while records.advance()? {
                    match Head::parse(&records.text) {
                        Err(error) if error.is::<NewerSchema>() => return Err(error),
                        Ok(head)
                            if super::records::bare(&records.text).ends_with(b"}")
                                && seen.insert((head.run.clone(), head.seq)) =>
                        {
                            entries.push(Entry {
                                end: head.end,
                                file,
                                offset: records.offset,
                            });
                        }
                        _ => {}
                    }
                }
                Ok(())
            })?;
        }
        ensure!(!entries.is_empty(), "the recording has no whole dump");
        entries.sort_by_key(|entry| entry.end);
        Ok(Self {
            archive,
            decoder: Decoder::default(),
            entries,
        })
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// The ends of the first and the last interval.
    pub fn span(&self) -> (Timestamp, Timestamp) {
        (self.entries[0].end, self.entries[self.len() - 1].end)
    }

    /// The number of the interval in which a time falls, or of the nearest.
    pub fn number_at(&self, time: Timestamp) -> usize {
        self.entries
            .partition_point(|entry| entry.end < time)
            .min(self.len() - 1)
    }

    /// Reads intervals. One that is damaged or gone comes as an empty one, with the reason in its health.
    pub fn read(&mut self, numbers: Range<usize>) -> Result<Vec<Interval>> {
        let mut intervals = Vec::new();
        for entries in self.entries[numbers].chunk_by(|a, b| a.file == b.file) {
            let was_there = self.archive.0[entries[0].file].read(|records, _| {
                for entry in entries {
                    records.seek(entry.offset)?;
                    records.advance()?;
                    let read = Head::parse(&records.text)
                        .and_then(|head| self.decoder.decode(&records.text, &head));
                    intervals.push(read.unwrap_or_else(|error| {
                        entry.missing(format!("this dump is damaged: {error:#}"))
                    }));
                }
                Ok(())
            })?;
            if !was_there {
                intervals.extend(
                    entries
                        .iter()
                        .map(|entry| entry.missing("this dump's file has been deleted".into())),
                );
            }
        }
        Ok(intervals)
    }
}

impl Entry {
    fn missing(&self, reason: String) -> Interval {
        let mut empty = Interval {
            end: Some(self.end),
            ..Interval::default()
        };
        empty.health.unavailable.insert("processes".into(), reason);
        empty
    }
}
