//! Passes the chosen events to an encoder, and its bytes to their destination.

use std::io::{self, Write};

use super::filter::Filter;
use crate::perf::record::Record;
use crate::perf::tasks::Tasks;
use crate::render::events::Encoder;
use crate::sink::destination::Destination;

const CHUNK_BYTES: usize = 64 << 10;

pub(crate) struct Feed {
    filter: Filter,
    tasks: Tasks,
    encoder: Box<dyn Encoder>,
    chunk: Vec<u8>,
    to: Destination,
    /// How many more events `--count` allows.
    room: u64,
    lost: u64,
    saw_exit: bool,
}

impl Feed {
    pub fn new(
        filter: Filter,
        tasks: Tasks,
        encoder: Box<dyn Encoder>,
        to: Destination,
        count: Option<u64>,
    ) -> Self {
        Self {
            filter,
            tasks,
            encoder,
            chunk: Vec::new(),
            to,
            room: count.unwrap_or(u64::MAX),
            lost: 0,
            saw_exit: false,
        }
    }

    pub fn is_full(&self) -> bool {
        self.room == 0
    }

    pub fn lost(&self) -> u64 {
        self.lost
    }

    /// Whether the last of the processes and threads that were named has just ended.
    pub fn all_have_exited(&mut self) -> bool {
        std::mem::take(&mut self.saw_exit) && self.filter.names_only_the_dead(&self.tasks)
    }

    #[inline(always)]
    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        match record {
            _ if self.is_full() => {}
            Record::Sample(sample) => {
                if self.filter.keeps(sample, &mut self.tasks) {
                    self.room -= 1;
                    let mut is_selected = |tid| self.filter.selects_group(tid, &self.tasks);
                    self.encoder
                        .event(&mut self.chunk, sample, &self.tasks, &mut is_selected);
                }
            }
            Record::Lost(loss) => {
                self.lost = self.lost.saturating_add(loss.count);
                self.encoder.loss(&mut self.chunk, *loss);
            }
            Record::Mmap(_) => {}
            _ => {
                self.saw_exit |= matches!(record, Record::Exit { .. });
                self.tasks.apply(record);
            }
        }
        if self.chunk.len() >= CHUNK_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.encoder.flush(&mut self.chunk);
        self.to.write_all(self.chunk.drain(..).as_slice())
    }
}
