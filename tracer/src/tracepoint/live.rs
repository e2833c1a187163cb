//! Tracepoints of the running kernel, on every CPU, merged in time order.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use perf_event_open_sys::bindings as abi;
use rustix::time::ClockId;

use super::{Error, Patterns};
use crate::host::cpus;
use crate::host::tracefs::Tracefs;
use crate::perf::attr::{self, Attr};
use crate::perf::catalog::Catalog;
use crate::perf::format::{Format, FormatError};
use crate::perf::record::{Loss, Record};
use crate::perf::rings::{CpuRing, Rings};
use crate::sys::perf;
use crate::sys::ring::Ring;

/// How often the buffers are emptied when they fill slowly. Waking for each event would cause more.
const POLL_PERIOD: Duration = Duration::from_millis(50);
/// How long a CPU may take between stamping an event and publishing it, as when a host preempts it.
const HOLD: Duration = Duration::from_millis(50);

const DEFAULT_BUFFER_BYTES: usize = 4 << 20;
/// What the default `kernel.perf_event_mlock_kb` grants everyone on each CPU.
const UNPRIVILEGED_BUFFER_BYTES: usize = 512 << 10;
const MAX_BUFFER_BYTES: usize = 1 << 30;

/// The tracepoints that fire only while `kernel.sched_schedstats` is 1.
const NEED_SCHEDSTATS: [&str; 4] = [
    "sched:sched_stat_blocked",
    "sched:sched_stat_iowait",
    "sched:sched_stat_sleep",
    "sched:sched_stat_wait",
];

/// Without `SAMPLE_PERIOD`, the `sched_stat_` events would write one sample for each nanosecond.
const SAMPLE_TYPE: u64 = attr::SAMPLE_IDENTIFIER
    | attr::SAMPLE_TID
    | attr::SAMPLE_TIME
    | attr::SAMPLE_CPU
    | attr::SAMPLE_PERIOD
    | attr::SAMPLE_RAW;

/// Which tracepoints to open, and how.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    events: Patterns,
    filter: Option<String>,
    duration: Option<Duration>,
    buffer_bytes: Option<usize>,
}

impl Options {
    /// `events` is a list of names or globs, such as `sched:sched_wak*,irq:softirq_entry`.
    pub fn new(events: &str) -> Self {
        Self {
            events: Patterns::new(events),
            filter: None,
            duration: None,
            buffer_bytes: None,
        }
    }

    /// Has the kernel drop the events that don't match, such as `prev_pid == 812 || next_pid == 812`.
    pub fn filter(mut self, filter: &str) -> Self {
        self.filter = Some(filter.into());
        self
    }

    /// Ends the stream this long after it opens. By default it never ends.
    pub fn duration(mut self, duration: Duration) -> Self {
        self.duration = Some(duration);
        self
    }

    /// The size of each CPU's buffer, rounded up to a power of two, at most 1 GiB. The default is 4 MiB.
    pub fn buffer_bytes(mut self, bytes: usize) -> Self {
        self.buffer_bytes = Some(bytes);
        self
    }

    fn formats(&self) -> Result<Vec<Format>, Error> {
        let tracefs = Tracefs::open().map_err(Error::Tracefs)?;
        let names = tracefs.names().map_err(Error::Tracefs)?;
        let chosen = self
            .events
            .select(&names.iter().map(String::as_str).collect::<Vec<_>>());
        if let Err(Error::NotFound { pattern, .. }) = &chosen
            && let Ok(absent) = Patterns::new(pattern).select(&NEED_SCHEDSTATS)
        {
            return Err(Error::NoSchedstats {
                event: absent[0].into(),
            });
        }
        let format = |name| {
            let text = tracefs.read(name, "format").map_err(Error::Tracefs)?;
            Format::native(name, &text)
                .map_err(|FormatError { event, reason }| Error::Format { event, reason })
        };
        chosen?.into_iter().map(format).collect()
    }
}

pub(crate) struct Live {
    rings: Rings,
    deadline: Option<Duration>,
    stopped: bool,
    /// Losses that came after the last record of a CPU, so that no record reported them.
    closing_losses: Vec<Loss>,
}

impl Live {
    pub fn open(options: &Options) -> Result<Self, Error> {
        let mut catalog = Catalog::default();
        for format in options.formats()? {
            let attr = Attr {
                pmu: abi::PERF_TYPE_TRACEPOINT,
                config: format.id(),
                sample_type: SAMPLE_TYPE,
                sample_id_all: true,
                ..Attr::default()
            };
            catalog
                .add(attr)
                .map_err(|error| Error::Buffer(io::Error::other(error)))?;
            catalog.add_format(Arc::new(format));
        }
        let online = cpus::online().map_err(Error::Buffer)?.into_iter();
        let cpus = online
            .map(|cpu| open_cpu(cpu, &mut catalog, options))
            .collect::<Result<_, _>>()?;
        let rings = Rings::new(catalog, cpus);
        for event in rings.events() {
            perf::enable(event.as_fd()).map_err(Error::Buffer)?;
        }
        Ok(Self {
            rings,
            deadline: options
                .duration
                .and_then(|duration| now().checked_add(duration)),
            stopped: false,
            closing_losses: Vec::new(),
        })
    }

    pub fn catalog(&self) -> &Catalog {
        &self.rings.catalog
    }

    pub fn warnings(&self) -> Vec<String> {
        let schedstats = std::fs::read_to_string("/proc/sys/kernel/sched_schedstats");
        let are_off = schedstats.is_ok_and(|setting| setting.trim() == "0");
        let silent = NEED_SCHEDSTATS
            .iter()
            .filter(|name| are_off && self.rings.catalog.has(name));
        silent
            .map(|name| {
                format!(
                    "{name} needs schedstats, which are off: run `sysctl kernel.sched_schedstats=1`"
                )
            })
            .collect()
    }

    /// Waits a moment for events, which [`Live::pop`] then gives. `false` once the last has been given.
    pub fn advance(&mut self) -> Result<bool, Error> {
        if self.stopped {
            return Ok(self.rings.has_released() || !self.closing_losses.is_empty());
        }
        let left = self
            .deadline
            .map_or(POLL_PERIOD, |deadline| deadline.saturating_sub(now()));
        self.rings
            .wait(left.min(POLL_PERIOD))
            .map_err(Error::Buffer)?;
        let now = now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            self.stop()?;
        } else {
            self.rings.drain();
            self.rings
                .release(now.saturating_sub(HOLD).as_nanos() as u64);
        }
        Ok(true)
    }

    /// Stops tracing. What was traced until now can still be read.
    pub fn stop(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.stopped, true) {
            return Ok(());
        }
        for event in self.rings.events() {
            perf::disable(event.as_fd()).map_err(Error::Buffer)?;
        }
        self.rings.drain();
        self.rings.release(u64::MAX);
        let time_ns = Some(now().as_nanos() as u64);
        for cpu in &self.rings.cpus {
            let count = cpu
                .events
                .iter()
                .map(lost_count)
                .sum::<u64>()
                .saturating_sub(cpu.lost);
            if count > 0 {
                self.closing_losses.push(Loss {
                    count,
                    time_ns,
                    cpu: Some(cpu.cpu),
                    is_total: false,
                });
            }
        }
        Ok(())
    }

    #[inline]
    pub fn pop(&mut self) -> Option<Record<'_>> {
        self.rings
            .pop()
            .or_else(|| self.closing_losses.pop().map(Record::Lost))
    }
}

fn open_cpu(number: u32, catalog: &mut Catalog, options: &Options) -> Result<CpuRing, Error> {
    let wanted = options
        .buffer_bytes
        .unwrap_or(DEFAULT_BUFFER_BYTES)
        .min(MAX_BUFFER_BYTES);
    let mut events = Vec::new();
    for index in 0..catalog.types().len() {
        let format = catalog.types()[index]
            .format
            .clone()
            .expect("each was added with its format");
        let refused = |source| Error::Open {
            event: format.name().into(),
            source,
        };
        let event = open_event(&format, number, index == 0, wanted).map_err(refused)?;
        let id = perf::id(event.as_fd()).map_err(refused)?;
        catalog
            .add_id(index, id)
            .map_err(|error| refused(io::Error::other(error)))?;
        if let Some(filter) = &options.filter {
            perf::set_filter(event.as_fd(), filter).map_err(|_| Error::Filter {
                event: format.name().into(),
                filter: filter.clone(),
                fields: format
                    .fields()
                    .iter()
                    .map(|field| field.name.clone())
                    .collect(),
            })?;
        }
        events.push(event);
    }
    let ring = match Ring::new(events[0].as_fd(), wanted) {
        Err(_) if options.buffer_bytes.is_none() => {
            Ring::new(events[0].as_fd(), UNPRIVILEGED_BUFFER_BYTES)
        }
        ring => ring,
    };
    let ring = ring.map_err(Error::Buffer)?;
    for event in &events[1..] {
        perf::set_output(event.as_fd(), events[0].as_fd()).map_err(Error::Buffer)?;
    }
    Ok(CpuRing::new(number, events, ring))
}

/// The first event of each CPU also reports births, renames and deaths.
fn open_event(
    format: &Format,
    cpu: u32,
    is_first: bool,
    buffer_bytes: usize,
) -> io::Result<OwnedFd> {
    let mut attr = abi::perf_event_attr::default();
    attr.type_ = abi::PERF_TYPE_TRACEPOINT;
    attr.config = format.id();
    attr.sample_type = SAMPLE_TYPE;
    attr.read_format = abi::PERF_FORMAT_LOST.into();
    attr.clockid = libc::CLOCK_MONOTONIC;
    attr.sample_period = 1;
    attr.wakeup_watermark = (buffer_bytes.min(UNPRIVILEGED_BUFFER_BYTES) / 2) as u32;
    attr.set_watermark(1);
    attr.set_disabled(1);
    attr.set_use_clockid(1);
    attr.set_sample_id_all(1);
    attr.set_task(is_first.into());
    attr.set_comm(is_first.into());
    attr.set_comm_exec(is_first.into());
    match perf::perf_event_open(&attr, -1, cpu as i32, None, 0) {
        // `PERF_FORMAT_LOST` came with Linux 6.0.
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            attr.read_format = 0;
            perf::perf_event_open(&attr, -1, cpu as i32, None, 0)
        }
        event => event,
    }
}

/// How many records the event has dropped, or 0 where the kernel doesn't say.
fn lost_count(event: &OwnedFd) -> u64 {
    let mut value_and_lost = [0u64; 2];
    rustix::io::read(event, bytemuck::bytes_of_mut(&mut value_and_lost))
        .map_or(0, |_| value_and_lost[1])
}

fn now() -> Duration {
    Duration::from_nanos(crate::host::clock::read_ns(ClockId::Monotonic))
}
