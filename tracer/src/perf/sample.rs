//! A sample, whose fields are those that its event asked for.

use perf_event_open_sys::bindings as abi;

use super::attr::*;
use super::bytes::{ByteOrder, Bytes};
use super::catalog::EventType;

/// `perf record --off-cpu` numbers its sums from here in place of a time, so that they sort last.
const FIRST_DUMMY_TIME: u64 = !0 << 32;

/// A thread and its process, as the recorder's pid namespace numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TaskId {
    pub pid: u32,
    pub tid: u32,
}

impl TaskId {
    /// Stands for the kernel in mappings, and in samples for a task that has given up its ids.
    pub const NONE: u32 = u32::MAX;

    #[inline]
    pub(super) fn parse(bytes: &mut Bytes) -> Option<Self> {
        Some(Self {
            pid: bytes.u32()?,
            tid: bytes.u32()?,
        })
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Sample<'a> {
    pub event: &'a EventType,
    pub task: Option<TaskId>,
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    pub ip: Option<u64>,
    pub addr: Option<u64>,
    pub period: Option<u64>,
    /// Return addresses, innermost first, among `PERF_CONTEXT_*` markers.
    pub callchain: Bytes<'a>,
    /// A tracepoint's fields.
    pub raw: &'a [u8],
    /// Each starts with a count, laid out as the event's `read_format` says.
    counts: Bytes<'a>,
    branches: Bytes<'a>,
    /// The fields after those, which only a profile reads.
    rest: Bytes<'a>,
    /// That of the event that wrote it, which in a group may be another.
    layout: &'a Attr,
}

/// What `perf record --call-graph dwarf` copied of a 64-bit thread.
pub(crate) struct UserState<'a> {
    mask: u64,
    registers: Bytes<'a>,
    /// From the stack pointer up.
    pub stack: &'a [u8],
}

impl UserState<'_> {
    /// By perf's number for it.
    pub fn register(&self, number: u8) -> Option<u64> {
        let bit = Some(1 << number).filter(|bit| self.mask & bit != 0)?;
        self.registers
            .at(8 * (self.mask & (bit - 1)).count_ones() as usize)?
            .u64()
    }
}

/// An entry of a branch stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BranchEntry {
    pub from: u64,
    pub to: u64,
    /// `None` where the hardware doesn't say.
    pub mispredicted: Option<bool>,
    /// An interrupt, a fault or an aborted transaction: the instruction at `from` did not run.
    pub is_exception: bool,
}

impl<'a> Sample<'a> {
    #[inline(always)]
    pub fn parse(event: &'a EventType, body: Bytes<'a>) -> Option<Self> {
        let sample = Self::parse_as(event.attr.sample_type, event, body)?;
        match event.is_off_cpu() && event.attr.has(SAMPLE_RAW) {
            true => sample.unpack_off_cpu(body.order),
            false => Some(sample),
        }
    }

    /// Newer versions of perf put the sleeper, its time and its stack in the raw bytes.
    #[cold]
    fn unpack_off_cpu(self, order: ByteOrder) -> Option<Self> {
        let mut raw = order.bytes(self.raw);
        let (task, period) = (TaskId::parse(&mut raw)?, raw.u64()?);
        let callchain = raw.u64().and_then(|depth| raw.words(depth))?;
        Some(Self {
            task: Some(task),
            period: Some(period),
            // The first word says that the rest is of user space.
            ip: callchain.u64_at(8),
            callchain,
            raw: &[],
            ..self
        })
    }

    /// `None` too if it isn't laid out as by `perf sched record`. With the layout a constant, the parse is a few loads.
    #[inline(always)]
    pub fn parse_usual(event: &'a EventType, body: Bytes<'a>) -> Option<Self> {
        const USUAL: u64 = SAMPLE_IDENTIFIER
            | SAMPLE_IP
            | SAMPLE_TID
            | SAMPLE_TIME
            | SAMPLE_CPU
            | SAMPLE_PERIOD
            | SAMPLE_RAW;
        /// Up to the tracepoint's fields. One check of it stands for those of each part.
        const FIXED_BYTES: usize = 6 * 8 + 4;
        let is_usual = event.attr.sample_type == USUAL
            && event.attr.is_tracepoint()
            && body.order == ByteOrder::Little
            && body.rest.len() >= FIXED_BYTES;
        if !is_usual {
            return None;
        }
        Self::parse_as(USUAL, event, ByteOrder::Little.bytes(body.rest))
    }

    #[inline(always)]
    fn parse_as(sample_type: u64, event: &'a EventType, mut body: Bytes<'a>) -> Option<Self> {
        let attr = &event.attr;
        let empty = body.order.bytes(&[]);
        macro_rules! field {
            ($flag:expr, $read:expr) => {
                if sample_type & $flag != 0 {
                    Some($read?)
                } else {
                    None
                }
            };
        }
        field!(SAMPLE_IDENTIFIER, body.u64());
        let ip = field!(SAMPLE_IP, body.u64());
        let task = field!(SAMPLE_TID, TaskId::parse(&mut body));
        let time_ns = field!(SAMPLE_TIME, body.u64());
        let addr = field!(SAMPLE_ADDR, body.u64());
        field!(SAMPLE_ID, body.u64());
        field!(SAMPLE_STREAM_ID, body.u64());
        let cpu = field!(SAMPLE_CPU, body.words(1)?.u32());
        let period = field!(SAMPLE_PERIOD, body.u64());
        let counts = field!(
            SAMPLE_READ,
            take_counter_values(&mut body, attr.read_format)
        );
        let callchain = field!(
            SAMPLE_CALLCHAIN,
            body.u64().and_then(|depth| body.words(depth))
        );
        let raw = field!(SAMPLE_RAW, body.u32().and_then(|len| body.take(len)));
        let branches = field!(
            SAMPLE_BRANCH_STACK,
            take_branches(&mut body, attr.branch_sample_type)
        );
        let is_real = time_ns.is_none_or(|ns| ns < FIRST_DUMMY_TIME);
        Some(Self {
            event,
            task,
            time_ns: time_ns.filter(|_| is_real),
            cpu: cpu.filter(|_| is_real),
            ip,
            addr,
            period,
            callchain: callchain.unwrap_or(empty),
            raw: raw.unwrap_or(empty).rest,
            counts: counts.unwrap_or(empty),
            branches: branches.unwrap_or(empty),
            rest: body,
            layout: attr,
        })
    }

    /// The id and the running count of one event of its group, if the event [reads them](Attr::reads_counts).
    pub(super) fn count(&self, place: usize) -> Option<(u64, u64)> {
        let format = self.event.attr.read_format;
        let (id_word, words) = match flags(format, abi::PERF_FORMAT_GROUP) {
            0 => (1 + flags(format, TIMES), 1 + flags(format, TIMES | EXTRAS)),
            _ => (1, 1 + flags(format, EXTRAS)),
        };
        let entry = self.counts.at(place * words as usize * 8)?;
        Some((entry.u64_at(id_word as u8 * 8)?, entry.u64_at(0)?))
    }

    /// The same moment, as a sample of an event of its group. The payload and the branches are the leader's alone.
    pub(super) fn of_member(mut self, event: &'a EventType, period: u64) -> Self {
        if event.index != self.event.index {
            (self.raw, self.branches.rest) = (&[], &[]);
        }
        Self {
            event,
            period: Some(period),
            ..self
        }
    }

    pub fn user_state(&self) -> Option<UserState<'a>> {
        let (attr, mut rest) = (self.layout, self.rest);
        let is_there = attr.has(SAMPLE_REGS_USER) && attr.has(SAMPLE_STACK_USER);
        (is_there && rest.u64()? == u64::from(abi::PERF_SAMPLE_REGS_ABI_64)).then_some(())?;
        let registers = rest.words(attr.user_registers.count_ones().into())?;
        let room = rest.u64()?;
        let stack = rest.take(room)?.rest;
        let used = rest.u64().filter(|_| room > 0).unwrap_or(0);
        Some(UserState {
            mask: attr.user_registers,
            registers,
            stack: stack.get(..used as usize)?,
        })
    }

    /// The branch stack, oldest entry first.
    pub fn branches(&self) -> impl Iterator<Item = BranchEntry> + 'a {
        let order = self.branches.order;
        let entries = self.branches.rest.chunks_exact(24).rev();
        entries.filter_map(move |entry| BranchEntry::parse(order.bytes(entry)))
    }
}

const TIMES: u32 = abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING;
/// What follows each count.
const EXTRAS: u32 = abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST;

/// How many of some flags are set.
fn flags(read_format: u64, wanted: u32) -> u64 {
    (read_format & u64::from(wanted)).count_ones().into()
}

/// A group's times come before its counts, and a lone event's come after its one.
fn take_counter_values<'a>(body: &mut Bytes<'a>, read_format: u64) -> Option<Bytes<'a>> {
    let (times, per_value) = (flags(read_format, TIMES), 1 + flags(read_format, EXTRAS));
    if flags(read_format, abi::PERF_FORMAT_GROUP) == 0 {
        return body.words(times + per_value);
    }
    let values = body.u64()?;
    body.words(times)?;
    body.words(values.checked_mul(per_value)?)
}

fn take_branches<'a>(body: &mut Bytes<'a>, branch_sample_type: u64) -> Option<Bytes<'a>> {
    let count = body.u64()?;
    if branch_sample_type & u64::from(abi::PERF_SAMPLE_BRANCH_HW_INDEX) != 0 {
        body.u64()?;
    }
    let branches = body.words(count.checked_mul(3)?)?;
    const HAS_COUNTERS: u64 = 1 << 19;
    body.words(if branch_sample_type & HAS_COUNTERS != 0 {
        count
    } else {
        0
    })?;
    Some(branches)
}

impl BranchEntry {
    fn parse(mut entry: Bytes) -> Option<Self> {
        let (from, to, word) = (entry.u64()?, entry.u64()?, entry.u64()?);
        let flags = entry.order.bit_fields(word);
        let (mispredicted, predicted, aborted) = (flags & 1 != 0, flags & 2 != 0, flags & 8 != 0);
        let kind = match entry.order {
            ByteOrder::Little => word >> 20,
            ByteOrder::Big => word >> 40,
        } as u32
            & 0xf;
        Some(Self {
            from,
            to,
            mispredicted: (mispredicted || predicted).then_some(mispredicted),
            is_exception: aborted
                || matches!(
                    kind,
                    abi::PERF_BR_IRQ | abi::PERF_BR_SERROR | abi::PERF_BR_EXTEND_ABI
                ),
        })
    }
}
