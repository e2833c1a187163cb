//! `--dir`: dumps on disk, one zstd frame each, so that a file is whole after every write. A file that has ended is packed.

mod ages;
mod clock_steps;
mod directory;
mod frame;
mod name;
mod packer;
mod repair;

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Context, Result};
use zstd::bulk::Compressor;

use self::directory::Directory;
pub use self::directory::Limits;
use self::frame::Frame;
use crate::model::{Interval, Selection};
use crate::render::dumps::Encoder;
use crate::sink::Output;
use crate::text::say;
use crate::text::units::counted;

/// How much waits in memory for a disk that fails. Past it, the oldest intervals are dropped.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// Counts of intervals, for other threads to read.
#[derive(Default)]
pub struct Progress {
    pub stored: AtomicU64,
    pub waiting: AtomicU64,
    pub dropped: AtomicU64,
}

pub struct Store {
    directory: Directory,
    encoder: Encoder,
    compressor: Compressor<'static>,
    waiting: VecDeque<Frame>,
    waiting_bytes: usize,
    /// While the disk fails: how many intervals that has cost.
    outage: Option<u64>,
    is_verbose: bool,
    pub progress: Arc<Progress>,
}

impl Store {
    /// Takes the directory for this writer alone, and mends what a crash left in it.
    pub fn open(
        path: &Path,
        limits: Limits,
        selection: Selection,
        is_verbose: bool,
    ) -> Result<Self> {
        let mut compressor = Compressor::default();
        compressor.include_checksum(true)?;
        Ok(Self {
            directory: Directory::open(path, limits)?,
            encoder: Encoder::new(selection),
            compressor,
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            outage: None,
            is_verbose,
            progress: Arc::default(),
        })
    }

    fn compress(&mut self, interval: Interval) -> Result<Vec<u8>> {
        let line = self.encoder.line(interval)?;
        let mut bytes = self.compressor.compress(line)?;
        bytes.shrink_to_fit();
        Ok(bytes)
    }

    fn store_waiting(&mut self) -> Result<()> {
        while let Some(frame) = self.waiting.front() {
            let path = self.directory.append(frame)?;
            if self.is_verbose {
                say(format_args!(
                    "tracer: interval {} is in {}",
                    frame.seq,
                    path.display()
                ));
            }
            self.progress.stored.fetch_add(1, Relaxed);
            self.forget_oldest();
        }
        Ok(())
    }

    fn forget_oldest(&mut self) {
        self.waiting_bytes -= self
            .waiting
            .pop_front()
            .map_or(0, |frame| frame.bytes.len());
    }

    fn note_failure(&mut self, error: &anyhow::Error) {
        let mut dropped = self.outage.unwrap_or_else(|| {
            say(format_args!(
                "tracer: warning: {error:#}. Sampling goes on, and intervals wait in memory"
            ));
            0
        });
        while self.waiting_bytes > MAX_WAITING_BYTES {
            if dropped == 0 {
                say("tracer: warning: too many intervals are waiting, so the oldest are dropped");
            }
            dropped += 1;
            self.progress.dropped.fetch_add(1, Relaxed);
            self.forget_oldest();
        }
        self.outage = Some(dropped);
    }
}

impl Output for Store {
    fn write(&mut self, interval: Interval) -> Result<()> {
        let frame = Frame {
            end: interval.end.context("an interval has no time")?,
            run_id: interval.origin.run_id.clone(),
            seq: interval.seq,
            bytes: self.compress(interval)?,
        };
        self.waiting_bytes += frame.bytes.len();
        self.waiting.push_back(frame);
        match (self.store_waiting(), self.outage) {
            (Err(error), _) => self.note_failure(&error),
            (Ok(()), Some(dropped)) => {
                self.outage = None;
                say(format_args!(
                    "tracer: storing has resumed, with {} dropped",
                    counted(dropped, "interval")
                ));
            }
            (Ok(()), None) => {}
        }
        self.progress
            .waiting
            .store(self.waiting.len() as u64, Relaxed);
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        let stored = self.store_waiting();
        self.directory.pack();
        stored.with_context(|| {
            let lost = self.waiting.len() as u64 + self.outage.unwrap_or(0);
            format!("lost the last {}", counted(lost, "interval"))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::hash::{BuildHasher, RandomState};
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_long_outage_drops_the_oldest_intervals_and_counts_them() {
        let parent = tempfile::tempdir().unwrap();
        let path = parent.path().join("dumps");
        let limits = Limits {
            file_time: Duration::from_hours(1),
            file_bytes: u64::MAX,
            kept_time: Duration::from_hours(1),
            kept_bytes: u64::MAX,
        };
        let mut store = Store::open(&path, limits, Selection::default(), false).unwrap();
        fs::remove_dir_all(&path).unwrap();
        fs::write(&path, "in the way").unwrap();

        // Each frame has a mebibyte that doesn't compress.
        let chance = RandomState::new();
        let noise: String = (0..1 << 17)
            .map(|at| format!("{:016x}", chance.hash_one(at)))
            .collect();
        let mut interval = Interval {
            end: Some(jiff::Timestamp::UNIX_EPOCH),
            ..Interval::default()
        };
        interval.origin.host = noise.into();
        for seq in 0..20 {
            store
                .write(Interval {
                    seq,
                    ..interval.clone()
                })
                .unwrap();
        }
        let dropped = store.progress.dropped.load(Relaxed);
        assert!(dropped >= 4 && store.waiting_bytes <= MAX_WAITING_BYTES);
        assert_eq!(store.waiting[0].seq, dropped);

        fs::remove_file(&path).unwrap();
        store.finish().unwrap();
        assert_eq!(store.progress.stored.load(Relaxed), 20 - dropped);
    }
}
