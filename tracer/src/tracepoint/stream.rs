//! An iterator over tracepoint events.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::{Error, Live, Options};
use crate::perf::Reader;
use crate::perf::format::{Format, Value};
use crate::perf::record::{self, TaskId};

/// Tracepoint events in time order, from [`Options::open`] or [`Stream::read`].
///
/// On a live stream, `next` blocks until there is an event. Dropping the stream stops the tracing.
pub struct Stream(Source);

enum Source {
    Live(Box<Live>),
    File(Box<Reader>),
}

/// An item of a [`Stream`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Record {
    /// A tracepoint fired.
    Event(Event),
    /// Events were dropped here, because a buffer was full.
    Lost(Lost),
}

/// A gap in a [`Stream`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lost {
    /// How many records were dropped.
    pub count: u64,
    /// The CPU whose buffer was full, if that was recorded.
    pub cpu: Option<u32>,
    /// When the gap ended, if that was recorded.
    pub time_ns: Option<u64>,
}

/// One firing of a tracepoint.
///
/// A live event always has a time, a CPU and a thread. One from a file has what was recorded.
#[derive(Clone)]
pub struct Event {
    format: Arc<Format>,
    time_ns: Option<u64>,
    cpu: Option<u32>,
    task: Option<TaskId>,
    raw: Box<[u8]>,
}

impl Event {
    /// The tracepoint, such as `sched:sched_switch`.
    pub fn name(&self) -> &str {
        self.format.name()
    }

    /// When it fired: on `CLOCK_MONOTONIC` if live, and otherwise on the recording's clock.
    pub fn time_ns(&self) -> Option<u64> {
        self.time_ns
    }

    /// The CPU that it fired on.
    pub fn cpu(&self) -> Option<u32> {
        self.cpu
    }

    /// The process that was running. `None` also for one that is exiting and has given up its id.
    pub fn pid(&self) -> Option<u32> {
        self.task
            .map(|task| task.pid)
            .filter(|&pid| pid != TaskId::NONE)
    }

    /// The thread that was running, as [`Event::pid`] gives its process.
    pub fn tid(&self) -> Option<u32> {
        self.task
            .map(|task| task.tid)
            .filter(|&tid| tid != TaskId::NONE)
    }

    /// A field, by the name that the kernel's `format` file gives it.
    pub fn field(&self, name: &str) -> Option<Value<'_>> {
        self.format.field(name)?.read(&self.raw)
    }

    /// The fields in order, without the `common_` ones that every tracepoint has.
    pub fn fields(&self) -> impl Iterator<Item = (&str, Value<'_>)> {
        self.format
            .fields()
            .iter()
            .filter_map(|field| Some((field.name.as_str(), field.read(&self.raw)?)))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut event = out.debug_struct(self.name());
        event
            .field("time_ns", &self.time_ns)
            .field("cpu", &self.cpu);
        self.fields()
            .fold(&mut event, |event, (name, value)| event.field(name, &value))
            .finish()
    }
}

impl Options {
    /// Starts tracing on every CPU that is online.
    pub fn open(&self) -> Result<Stream, Error> {
        Ok(Stream(Source::Live(Box::new(Live::open(self)?))))
    }
}

impl Stream {
    /// The tracepoint events of a `perf.data` file, or of standard input for `-`.
    ///
    /// A damaged file gives the events that it has: see [`Stream::warnings`] after the last.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let reader = Reader::open(path.as_ref()).map_err(|error| Error::Recording(error.into()))?;
        Ok(Self(Source::File(Box::new(reader))))
    }

    /// Why events may be missing: a file is damaged, or a tracepoint needs schedstats and they are off.
    pub fn warnings(&self) -> Vec<String> {
        match &self.0 {
            Source::Live(live) => live.warnings(),
            Source::File(reader) => reader.warnings(),
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl Iterator for Stream {
    type Item = Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let record = match &mut self.0 {
                Source::Live(live) => live.pop(),
                Source::File(reader) => reader.pop(),
            };
            match record {
                Some(record::Record::Sample(sample)) => {
                    let Some(format) = sample.event.format.clone() else {
                        continue;
                    };
                    let (time_ns, cpu, task, raw) =
                        (sample.time_ns, sample.cpu, sample.task, sample.raw.into());
                    return Some(Ok(Record::Event(Event {
                        format,
                        time_ns,
                        cpu,
                        task,
                        raw,
                    })));
                }
                Some(record::Record::Lost(record::Loss {
                    count,
                    cpu,
                    time_ns,
                    ..
                })) => {
                    return Some(Ok(Record::Lost(Lost {
                        count,
                        cpu,
                        time_ns,
                    })));
                }
                Some(_) => continue,
                None => {}
            }
            let has_more = match &mut self.0 {
                Source::Live(live) => live.advance(),
                Source::File(reader) => Ok(reader.advance()),
            };
            match has_more {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
    }
}
