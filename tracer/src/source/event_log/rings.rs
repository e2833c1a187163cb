//! Copies the records out of each CPU's ring, on a thread that nothing else delays.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tracer_common::abi::CpuSlot;
use tracer_common::event_log::Record;

use crate::source::live::Live;
use crate::sys::shared::{SharedArray, place};

const PAUSE: Duration = Duration::from_millis(10);
/// While this many records are waiting to be taken, the rings are left to overflow.
const MAX_WAITING: usize = 2 << 20;

/// Records that were overwritten before they were read.
pub struct Gap {
    pub since_ns: u64,
    pub until_ns: u64,
    pub records: u64,
}

/// Each record comes with its CPU.
#[derive(Default)]
pub struct Batch {
    pub records: Vec<(Record, u32)>,
    pub gaps: Vec<Gap>,
}

pub struct Rings {
    reader: Arc<Mutex<Reader>>,
    /// Dropping it ends the thread.
    _running: Sender<()>,
}

struct Reader {
    cpus: SharedArray<CpuSlot>,
    log: SharedArray<Record>,
    ring_records: u64,
    /// By CPU: the number of the next record, and the time of the last.
    places: Vec<(u64, u64)>,
    batch: Batch,
}

impl Rings {
    /// What was logged before this is passed over.
    pub fn follow(live: &Live) -> Result<Self> {
        let (cpus, now_ns) = (live.program.share("CPUS")?, live.clock.now_ns());
        let start = |cpu| (cpus.get(cpu, place!(CpuSlot, logged)), now_ns);
        let reader = Arc::new(Mutex::new(Reader {
            places: (0..cpus.len()).map(start).collect(),
            cpus,
            log: live.program.share("EVENT_LOG")?,
            ring_records: live.config.log_records.into(),
            batch: Batch::default(),
        }));
        let (running, stopped) = mpsc::channel();
        let shared = reader.clone();
        std::thread::Builder::new().spawn(move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let mut reader = lock(&shared);
                if reader.batch.records.len() < MAX_WAITING {
                    reader.copy();
                }
            }
        })?;
        Ok(Self {
            reader,
            _running: running,
        })
    }

    /// Moves all that has been logged to the end of `batch`.
    pub fn take(&self, batch: &mut Batch) {
        let mut reader = lock(&self.reader);
        reader.copy();
        batch.records.append(&mut reader.batch.records);
        batch.gaps.append(&mut reader.batch.gaps);
    }
}

fn lock(reader: &Mutex<Reader>) -> MutexGuard<'_, Reader> {
    reader.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reader {
    fn copy(&mut self) {
        let (size, records) = (self.ring_records, &mut self.batch.records);
        for (cpu, (next, last_ns)) in self.places.iter_mut().enumerate() {
            let logged = || self.cpus.get(cpu, place!(CpuSlot, logged));
            // The record that is being written has taken the place of one more.
            let oldest = |logged: u64| (logged + 1).saturating_sub(size).max(*next);
            let (end, start) = (logged(), records.len());
            let read = |number| {
                self.log
                    .read((cpu as u64 * size + (number & (size - 1))) as usize)
            };
            records.extend((oldest(end)..end).map(|number| (read(number), cpu as u32)));

            let first_sound = oldest(logged()).min(end);
            records.drain(start..start + (first_sound - oldest(end).min(end)) as usize);
            let (Some(first), Some(last)) = (records.get(start), records.last()) else {
                continue;
            };
            if first_sound > *next {
                self.batch.gaps.push(Gap {
                    since_ns: *last_ns,
                    until_ns: first.0.time_ns,
                    records: first_sound - *next,
                });
            }
            (*next, *last_ns) = (end, last.0.time_ns);
        }
    }
}
