//! The kernel's records, as they stand in a file or in a ring buffer.

use perf_event_open_sys::bindings as abi;

use super::attr::*;
use super::bytes::{Bytes, until_nul};
use super::catalog::EventType;
pub(crate) use super::sample::{BranchEntry, Sample};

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
    pub(super) fn parse(bytes: &mut Bytes) -> Option<Self> {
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
    /// The major and minor numbers of the inode's device.
    pub device: Option<[u32; 2]>,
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
        let (mut build_id, mut device, mut inode) = (None, None, None);
        if header.kind == abi::PERF_RECORD_MMAP2 {
            // Either device and inode, or a build id after its length; then protection and flags.
            let identity = body.words(4)?.rest;
            if header.has(abi::PERF_RECORD_MISC_MMAP_BUILD_ID) {
                build_id = identity[4..24]
                    .get(..identity[0].into())
                    .filter(|id| !id.is_empty());
            } else {
                let mut identity = body.order.bytes(identity);
                device = Some([identity.u32()?, identity.u32()?]);
                inode = identity.u64().filter(|&inode| inode != 0);
            }
        }
        Some(Self {
            pid,
            start,
            len,
            offset,
            path: until_nul(body.rest),
            build_id,
            device,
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
