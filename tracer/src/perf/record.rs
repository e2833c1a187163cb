//! The kernel's records, as they stand in a file or in a ring buffer.

use perf_event_open_sys::bindings as abi;

use super::attr::*;
use super::bytes::{ByteOrder, Bytes, until_nul};
use super::catalog::EventType;

/// `perf_event_header`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub kind: u32,
    pub misc: u16,
    pub size: usize,
}

impl Header {
    pub const SIZE: usize = 8;

    #[inline]
    pub fn parse(bytes: &mut Bytes) -> Option<Self> {
        let mut bytes = bytes.take(Self::SIZE)?;
        Some(Self {
            kind: bytes.u32()?,
            misc: bytes.u16()?,
            size: bytes.u16()?.into(),
        })
    }

    fn has(self, flag: u32) -> bool {
        u32::from(self.misc) & flag != 0
    }

    pub fn is_from_guest(self) -> bool {
        let mode = u32::from(self.misc) & abi::PERF_RECORD_MISC_CPUMODE_MASK;
        matches!(
            mode,
            abi::PERF_RECORD_MISC_GUEST_KERNEL | abi::PERF_RECORD_MISC_GUEST_USER
        )
    }
}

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
    fn parse(bytes: &mut Bytes) -> Option<Self> {
        Some(Self {
            pid: bytes.u32()?,
            tid: bytes.u32()?,
        })
    }

    fn of_trailer(attr: &Attr, body: Bytes) -> Option<Self> {
        let (_, mut trailer) = attr.split_trailer(body).filter(|_| attr.has(SAMPLE_TID))?;
        Self::parse(&mut trailer)
    }
}

#[derive(Debug)]
pub(crate) enum Record<'a> {
    Sample(Sample<'a>),
    Comm {
        task: TaskId,
        name: &'a [u8],
        is_exec: bool,
    },
    /// perf also makes one up, with no time, for each thread that it finds alive.
    Fork {
        child: TaskId,
        parent: TaskId,
        time_ns: Option<u64>,
    },
    Exit {
        task: TaskId,
        time_ns: u64,
    },
    Mmap(Mmap<'a>),
    Lost(Loss),
    Switch(Switch),
    /// The user part of the call chains that end in this cookie, taken as the thread left the kernel.
    DeferredChain {
        task: TaskId,
        cookie: u64,
        chain: Bytes<'a>,
    },
}

const DEFERRED_CHAIN: u32 = 22;

/// From `perf record --switch-events`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switch {
    pub task: TaskId,
    pub time_ns: u64,
    pub is_out: bool,
    pub is_preempted: bool,
}

#[derive(Debug)]
pub(crate) struct Mmap<'a> {
    pub pid: u32,
    pub start: u64,
    pub len: u64,
    pub offset: u64,
    pub path: &'a [u8],
    pub build_id: Option<&'a [u8]>,
    pub inode: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Loss {
    pub count: u64,
    pub time_ns: Option<u64>,
    pub cpu: Option<u32>,
    /// A closing total, which repeats the losses that were reported as they happened.
    pub is_total: bool,
}

#[derive(Debug)]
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
    branches: Bytes<'a>,
    /// The fields after those, which only a profile reads.
    rest: Bytes<'a>,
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
        Self::parse_as(event.attr.sample_type, event, body)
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
        field!(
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
        Some(Self {
            event,
            task,
            time_ns,
            cpu,
            ip,
            addr,
            period,
            callchain: callchain.unwrap_or(empty),
            raw: raw.unwrap_or(empty).rest,
            branches: branches.unwrap_or(empty),
            rest: body,
        })
    }

    pub fn user_state(&self) -> Option<UserState<'a>> {
        let (attr, mut rest) = (&self.event.attr, self.rest);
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

fn take_counter_values<'a>(body: &mut Bytes<'a>, read_format: u64) -> Option<Bytes<'a>> {
    let count = |flags: u32| u64::from((read_format & u64::from(flags)).count_ones());
    let times = count(abi::PERF_FORMAT_TOTAL_TIME_ENABLED | abi::PERF_FORMAT_TOTAL_TIME_RUNNING);
    let per_value = 1 + count(abi::PERF_FORMAT_ID | abi::PERF_FORMAT_LOST);
    let values = if count(abi::PERF_FORMAT_GROUP) == 1 {
        body.u64()?
    } else {
        1
    };
    body.words(values.checked_mul(per_value)?.checked_add(times)?)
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

impl<'a> Record<'a> {
    /// Whether it is the header of a record, other than a sample, that [`Record::parse`] has a use for.
    #[inline]
    pub fn is_wanted_sideband(header: Header) -> bool {
        /// Marks samples that a BPF filter dropped on purpose.
        const FILTERED: u32 = 1 << 15;
        match header.kind {
            abi::PERF_RECORD_COMM
            | abi::PERF_RECORD_FORK
            | abi::PERF_RECORD_EXIT
            | abi::PERF_RECORD_LOST
            | abi::PERF_RECORD_SWITCH
            | abi::PERF_RECORD_SWITCH_CPU_WIDE
            | DEFERRED_CHAIN => true,
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => !header.is_from_guest(),
            abi::PERF_RECORD_LOST_SAMPLES => !header.has(FILTERED),
            _ => false,
        }
    }

    /// Decodes a whole record, header included. `None` if it is too short for its contents.
    #[inline]
    pub fn parse(event: &'a EventType, mut bytes: Bytes<'a>) -> Option<Self> {
        let header = Header::parse(&mut bytes)?;
        if header.kind == abi::PERF_RECORD_SAMPLE {
            Sample::parse(event, bytes).map(Self::Sample)
        } else {
            Self::parse_sideband(&event.attr, header, bytes)
        }
    }

    fn parse_sideband(attr: &Attr, header: Header, mut body: Bytes<'a>) -> Option<Self> {
        Some(match header.kind {
            abi::PERF_RECORD_COMM => Self::Comm {
                task: TaskId::parse(&mut body)?,
                name: until_nul(body.rest),
                is_exec: header.has(abi::PERF_RECORD_MISC_COMM_EXEC),
            },
            abi::PERF_RECORD_FORK | abi::PERF_RECORD_EXIT => {
                let (pid, ppid, tid, ptid) = (body.u32()?, body.u32()?, body.u32()?, body.u32()?);
                let (task, parent) = (
                    TaskId { pid, tid },
                    TaskId {
                        pid: ppid,
                        tid: ptid,
                    },
                );
                match header.kind {
                    abi::PERF_RECORD_EXIT => Self::Exit {
                        task,
                        time_ns: body.u64()?,
                    },
                    _ => Self::Fork {
                        child: task,
                        parent,
                        time_ns: Some(body.u64()?).filter(|&time| time != 0),
                    },
                }
            }
            abi::PERF_RECORD_SWITCH | abi::PERF_RECORD_SWITCH_CPU_WIDE => Self::Switch(Switch {
                task: TaskId::of_trailer(attr, body)?,
                time_ns: attr.trailer_time(body)?,
                is_out: header.has(abi::PERF_RECORD_MISC_SWITCH_OUT),
                is_preempted: header.has(abi::PERF_RECORD_MISC_SWITCH_OUT_PREEMPT),
            }),
            DEFERRED_CHAIN => Self::DeferredChain {
                task: TaskId::of_trailer(attr, body)?,
                cookie: body.u64()?,
                chain: body.u64().and_then(|depth| body.words(depth))?,
            },
            abi::PERF_RECORD_MMAP | abi::PERF_RECORD_MMAP2 => {
                Self::Mmap(Mmap::parse(header, body)?)
            }
            abi::PERF_RECORD_LOST | abi::PERF_RECORD_LOST_SAMPLES => {
                Self::Lost(Loss::parse(attr, header, body)?)
            }
            _ => return None,
        })
    }
}

impl<'a> Mmap<'a> {
    fn parse(header: Header, mut body: Bytes<'a>) -> Option<Self> {
        let pid = TaskId::parse(&mut body)?.pid;
        let (start, len, offset) = (body.u64()?, body.u64()?, body.u64()?);
        let (mut build_id, mut inode) = (None, None);
        if header.kind == abi::PERF_RECORD_MMAP2 {
            // Either device and inode, or a build id after its length; then protection and flags.
            let identity = body.words(4)?.rest;
            if header.has(abi::PERF_RECORD_MISC_MMAP_BUILD_ID) {
                build_id = identity[4..24]
                    .get(..identity[0].into())
                    .filter(|id| !id.is_empty());
            } else {
                inode = body
                    .order
                    .bytes(&identity[8..])
                    .u64()
                    .filter(|&inode| inode != 0);
            }
        }
        Some(Self {
            pid,
            start,
            len,
            offset,
            path: until_nul(body.rest),
            build_id,
            inode,
        })
    }
}

impl Loss {
    fn parse(attr: &Attr, header: Header, body: Bytes) -> Option<Self> {
        let is_samples = header.kind == abi::PERF_RECORD_LOST_SAMPLES;
        let count = body.at(if is_samples { 0 } else { 8 })?.u64()?;
        let time_ns = attr.trailer_time(body).filter(|&time| time != 0);
        let is_total = is_samples
            && time_ns.is_none()
            && attr.read_format & u64::from(abi::PERF_FORMAT_LOST) != 0;
        let cpu = attr
            .split_trailer(body)
            .filter(|_| attr.has(SAMPLE_CPU) && !is_total)
            .and_then(|(_, trailer)| {
                let from_end = if attr.has(SAMPLE_IDENTIFIER) { 16 } else { 8 };
                trailer.at(trailer.rest.len().checked_sub(from_end)?)?.u32()
            });
        Some(Self {
            count,
            time_ns,
            cpu,
            is_total,
        })
    }
}
