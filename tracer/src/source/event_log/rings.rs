//! Copies the records out of each CPU's ring: when asked, or all the time, on a thread that nothing else delays.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tracer_common::abi::CpuSlot;
use tracer_common::event_log::{LogShape, Record, UNFINISHED};

use crate::host::memory::headroom;
use crate::source::live::{BYTES_PER_READ_RECORD, Live};
use crate::sys::shared::{SharedArray, place};

const PAUSE: Duration = Duration::from_millis(10);
/// While this many records are waiting to be taken, the rings are left to overflow.
const MAX_WAITING: u64 = 2 << 20;
/// Under a limit on memory, they may take one part in this many of what is free.
const WAITING_SHARE: u64 = 6;

/// It takes this many records to be worth passing over, since what they hide must be found again.
const LEAST_SKIPPED: u64 = 1 << 15;

/// Records that were overwritten or passed over before they were read.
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
    keeps_up: bool,
    /// Dropping it ends the thread.
    _running: Sender<()>,
}

struct Reader {
    cpus: SharedArray<CpuSlot>,
    log: SharedArray<Record>,
    shape: LogShape,
    /// By CPU: the number of the next record, and the time of the last.
    places: Vec<(u64, u64)>,
    batch: Batch,
}

impl Rings {
    /// What was logged before this is passed over.
    pub fn follow(live: &Live, keeps_up: bool) -> Result<Self> {
        let (cpus, now_ns) = (live.program.share("CPUS")?, live.clock.now_ns());
        let start = |cpu| (cpus.get(cpu, place!(CpuSlot, logged)) % UNFINISHED, now_ns);
        let reader = Arc::new(Mutex::new(Reader {
            places: (0..cpus.len()).map(start).collect(),
            cpus,
            log: live.program.share("EVENT_LOG")?,
            shape: live.config.log_shape(),
            batch: Batch::default(),
        }));
        let (running, stopped) = mpsc::channel();
        let shared = reader.clone();
        let fitting = headroom().map(|bytes| bytes / WAITING_SHARE / BYTES_PER_READ_RECORD);
        let max_waiting = MAX_WAITING.min(fitting.unwrap_or(u64::MAX)) as usize;
        let keep_up = move || {
            while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                let mut reader = lock(&shared);
                if reader.batch.records.len() < max_waiting {
                    reader.copy(u64::MAX);
                }
            }
        };
        if keeps_up {
            std::thread::Builder::new().spawn(keep_up)?;
        }
        Ok(Self {
            reader,
            keeps_up,
            _running: running,
        })
    }

    /// Whether some ring is half full of unread records from `since_ns` on.
    pub fn is_half_full(&self, since_ns: u64) -> bool {
        let reader = lock(&self.reader);
        (0..reader.places.len()).any(|cpu| {
            let (unread, half) = (reader.unread(cpu), reader.size(cpu) / 2);
            unread.end - unread.start >= half
                && reader.record(cpu, unread.end - half).time_ns >= since_ns
        })
    }

    /// Makes a gap of the unread records before `until_ns`, unless they are few. All before `since_ns` have been read.
    pub fn skip(&self, since_ns: u64, until_ns: u64) {
        let mut reader = lock(&self.reader);
        let first_kept = |cpu| {
            let mut range = reader.unread(cpu);
            while !range.is_empty() {
                let middle = range.start.midpoint(range.end);
                match reader.record(cpu, middle).time_ns < until_ns {
                    true => range.start = middle + 1,
                    false => range.end = middle,
                }
            }
            // If all that is left is later, the ring has wrapped, and that is a longer gap.
            let (next, oldest) = (reader.places[cpu].0, reader.unread(cpu).start);
            if range.start <= oldest {
                next
            } else {
                range.start
            }
        };
        let firsts: Vec<_> = (0..reader.places.len()).map(first_kept).collect();
        let records = (firsts.iter().zip(&reader.places))
            .map(|(first, place)| first - place.0)
            .sum();
        if records >= LEAST_SKIPPED {
            reader.places = firsts.into_iter().map(|first| (first, until_ns)).collect();
            reader.batch.gaps.push(Gap {
                since_ns,
                until_ns,
                records,
            });
        }
    }

    /// Moves all that has been logged to the end of `batch`.
    pub fn take(&self, batch: &mut Batch) {
        let mut reader = lock(&self.reader);
        // Another process may have come into the cgroup since the log was sized.
        let room = (!self.keeps_up).then(headroom).flatten();
        let fitting = room.map(|bytes| bytes / 2 / BYTES_PER_READ_RECORD);
        reader.copy(fitting.unwrap_or(u64::MAX));
        batch.records.append(&mut reader.batch.records);
        if !self.keeps_up {
            reader.batch.records.shrink_to_fit();
        }
        batch.gaps.append(&mut reader.batch.gaps);
    }
}

fn lock(reader: &Mutex<Reader>) -> MutexGuard<'_, Reader> {
    reader.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Reader {
    fn size(&self, cpu: usize) -> u64 {
        self.shape.ring(cpu as u32).1.into()
    }

    /// The numbers of a CPU's records that are still in its ring, and have not been read.
    fn unread(&self, cpu: usize) -> std::ops::Range<u64> {
        let logged = self.cpus.get(cpu, place!(CpuSlot, logged)) % UNFINISHED;
        (logged + 1)
            .saturating_sub(self.size(cpu))
            .max(self.places[cpu].0)..logged
    }

    /// How many records a CPU has finished. A hook on a socket may be filling one, and may have been preempted in that.
    fn finished(&self, cpu: usize) -> u64 {
        const SPINS: u32 = 100;
        for attempt in 0..2 * SPINS {
            let logged = self.cpus.get(cpu, place!(CpuSlot, logged));
            if logged < UNFINISHED {
                return logged;
            } else if attempt >= SPINS {
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        self.places[cpu].0
    }

    fn record(&self, cpu: usize, number: u64) -> Record {
        (self.log).read(self.shape.place(cpu as u32, number) as usize)
    }

    /// Where more than `most` are unread, the earliest of each CPU are a gap.
    fn copy(&mut self, most: u64) {
        let lengths = (0..self.places.len()).map(|cpu| self.unread(cpu).count() as u64);
        let parts = lengths.sum::<u64>().div_ceil(most.max(1)).max(1);
        let mut records = std::mem::take(&mut self.batch.records);
        for cpu in 0..self.places.len() {
            let (end, start) = (self.finished(cpu), records.len());
            let mut unread = self.unread(cpu).start.min(end)..end;
            unread.start = unread.end - (unread.end - unread.start).div_ceil(parts);
            records.extend(
                unread
                    .clone()
                    .map(|number| (self.record(cpu, number), cpu as u32)),
            );

            // Those that the ring has lost meanwhile, the one that is being written included, may be torn.
            let (first_sound, end) = (
                self.unread(cpu).start.clamp(unread.start, unread.end),
                unread.end,
            );
            records.drain(start..start + (first_sound - unread.start) as usize);
            let (next, last_ns) = &mut self.places[cpu];
            let (Some(first), Some(last)) = (records.get(start), records.last()) else {
                continue;
            };
            if first_sound > *next {
                self.batch.gaps.push(Gap {
                    since_ns: *last_ns,
                    until_ns: first.0.time_ns.max(*last_ns + 1),
                    records: first_sound - *next,
                });
            }
            (*next, *last_ns) = (end, last.0.time_ns);
        }
        self.batch.records = records;
    }
}
