//! Reads records ahead of their turn, so that other cores can decode them meanwhile.
//!
//! They come out in the file's order, and nothing is counted or said of one before its turn.
//! So a report is the same on any number of cores.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, mpsc};
use std::{mem, thread};

use anyhow::Result;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::decoder::{Decoded, Decoder};
use super::head::Head;
use super::records::{Place, Records};

/// One thread reads and sums, and can't keep more than these busy.
const MAX_WORKERS: usize = 8;
/// A batch takes long enough to decode that handing it over costs little.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_RECORDS: usize = 256;
const BATCHES_PER_WORKER: usize = 3;
/// With this much text waiting no more is read, however many workers are idle.
const MAX_WAITING_BYTES: usize = 16 << 20;

/// `None` with one core, or where no thread can be started.
static WORKERS: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let cores = thread::available_parallelism().ok()?.get();
    let pool = ThreadPoolBuilder::new().num_threads(cores.min(MAX_WORKERS));
    (cores > 1).then(|| pool.build().ok())?
});

pub struct Record {
    pub text: Vec<u8>,
    pub place: Place,
    /// If a worker has decoded it. A damaged one is left for its turn, as is one that didn't seem to be wanted.
    pub decoded: Option<Decoded>,
}

struct Batch {
    bytes: usize,
    records: mpsc::Receiver<Vec<Record>>,
}

pub struct ReadAhead<'a> {
    records: &'a mut Records,
    ready: std::vec::IntoIter<Record>,
    waiting: VecDeque<Batch>,
    /// How the reading ended, which is told after the records that came before.
    end: Option<Result<()>>,
}

impl<'a> ReadAhead<'a> {
    pub fn new(records: &'a mut Records) -> Self {
        Self {
            records,
            ready: Default::default(),
            waiting: VecDeque::new(),
            end: None,
        }
    }

    /// The next record. Of those after it, the ones that `is_wanted` as things stand are given to the workers.
    pub fn next(
        &mut self,
        decoder: &Decoder,
        is_wanted: impl Fn(&Head) -> bool,
    ) -> Result<Option<Record>> {
        // Until a boot has its number, no worker could decode anything.
        if self.ready.len() == 0
            && !decoder.boots().is_empty()
            && let Some(workers) = &*WORKERS
        {
            while self.end.is_none() && self.has_room(workers) {
                self.start_batch(workers, decoder, &is_wanted);
            }
            if let Some(batch) = self.waiting.pop_front() {
                self.ready = batch.records.recv()?.into_iter();
            }
        }
        match self.ready.next().or_else(|| self.read()) {
            Some(record) => Ok(Some(record)),
            None => self.end.replace(Ok(())).transpose().map(|_| None),
        }
    }

    fn has_room(&self, workers: &ThreadPool) -> bool {
        let bytes: usize = self.waiting.iter().map(|batch| batch.bytes).sum();
        bytes < MAX_WAITING_BYTES
            && self.waiting.len() < BATCHES_PER_WORKER * workers.current_num_threads()
    }

    fn start_batch(
        &mut self,
        workers: &ThreadPool,
        decoder: &Decoder,
        is_wanted: impl Fn(&Head) -> bool,
    ) {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while bytes < BATCH_BYTES
            && jobs.len() < BATCH_RECORDS
            && let Some(record) = self.read()
        {
            bytes += record.text.len();
            let head = Head::parse(&record.text).ok().filter(&is_wanted);
            jobs.push((record, head));
        }
        let (sender, records) = mpsc::sync_channel(1);
        self.waiting.push_back(Batch { bytes, records });
        let boots = Arc::clone(decoder.boots());
        workers.spawn_fifo(move || {
            let decode = |(record, head): (Record, Option<Head>)| Record {
                decoded: head.and_then(|head| Decoded::of_known_boot(&record.text, &head, &boots)),
                ..record
            };
            // Nobody waits for it if the reading has stopped early.
            let _ = sender.send(jobs.into_iter().map(decode).collect());
        });
    }

    fn read(&mut self) -> Option<Record> {
        if self.end.is_none() {
            match self.records.advance() {
                Ok(true) => {}
                outcome => self.end = Some(outcome.map(drop)),
            }
        }
        self.end.is_none().then(|| Record {
            text: mem::take(&mut self.records.text),
            place: self.records.place(),
            decoded: None,
        })
    }
}
