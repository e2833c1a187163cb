//! One event's settings, and the layout that they give its records.

use perf_event_open_sys::bindings as abi;

use super::bytes::Bytes;
use super::generic::Generic;

pub(crate) const SAMPLE_IP: u64 = abi::PERF_SAMPLE_IP as u64;
pub(crate) const SAMPLE_TID: u64 = abi::PERF_SAMPLE_TID as u64;
pub(crate) const SAMPLE_TIME: u64 = abi::PERF_SAMPLE_TIME as u64;
pub(crate) const SAMPLE_ADDR: u64 = abi::PERF_SAMPLE_ADDR as u64;
pub(crate) const SAMPLE_READ: u64 = abi::PERF_SAMPLE_READ as u64;
pub(crate) const SAMPLE_CALLCHAIN: u64 = abi::PERF_SAMPLE_CALLCHAIN as u64;
pub(crate) const SAMPLE_ID: u64 = abi::PERF_SAMPLE_ID as u64;
pub(crate) const SAMPLE_CPU: u64 = abi::PERF_SAMPLE_CPU as u64;
pub(crate) const SAMPLE_PERIOD: u64 = abi::PERF_SAMPLE_PERIOD as u64;
pub(crate) const SAMPLE_STREAM_ID: u64 = abi::PERF_SAMPLE_STREAM_ID as u64;
pub(crate) const SAMPLE_RAW: u64 = abi::PERF_SAMPLE_RAW as u64;
pub(crate) const SAMPLE_BRANCH_STACK: u64 = abi::PERF_SAMPLE_BRANCH_STACK as u64;
pub(crate) const SAMPLE_REGS_USER: u64 = abi::PERF_SAMPLE_REGS_USER as u64;
pub(crate) const SAMPLE_STACK_USER: u64 = abi::PERF_SAMPLE_STACK_USER as u64;
pub(crate) const SAMPLE_IDENTIFIER: u64 = abi::PERF_SAMPLE_IDENTIFIER as u64;

/// The parts of `perf_event_attr` that reading needs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Attr {
    pub pmu: u32,
    pub config: u64,
    pub sample_type: u64,
    pub read_format: u64,
    pub branch_sample_type: u64,
    /// For samples that don't give their own. With a frequency, they all do.
    pub period: u64,
    /// A bit for each register in a sample.
    pub user_registers: u64,
    /// Whether there is a record of each switch.
    pub context_switch: bool,
    /// Whether records other than samples end with a thread, time, CPU and id too.
    pub sample_id_all: bool,
    /// Whether it was opened on a command alone, and so saw no other task.
    pub enable_on_exec: bool,
    /// Whether new threads get copies of it, each with a count of its own.
    pub inherit: bool,
}

impl Attr {
    /// Takes one attribute, of whichever version, from the front of `bytes`.
    pub fn parse(bytes: &mut Bytes) -> Option<Self> {
        const INHERIT_BIT: u32 = 1;
        const ENABLE_ON_EXEC_BIT: u32 = 12;
        const SAMPLE_ID_ALL_BIT: u32 = 18;
        const CONTEXT_SWITCH_BIT: u32 = 26;
        let size = bytes.at(4)?.u32()?.max(abi::PERF_ATTR_SIZE_VER0);
        let attr = bytes.take(size)?;
        let word = |offset| attr.at(offset)?.u64();
        Some(Self {
            pmu: attr.at(0)?.u32()?,
            config: word(8)?,
            sample_type: word(24)?,
            read_format: word(32)?,
            sample_id_all: attr.order.bit_fields(word(40)?) >> SAMPLE_ID_ALL_BIT & 1 != 0,
            enable_on_exec: attr.order.bit_fields(word(40)?) >> ENABLE_ON_EXEC_BIT & 1 != 0,
            context_switch: attr.order.bit_fields(word(40)?) >> CONTEXT_SWITCH_BIT & 1 != 0,
            inherit: attr.order.bit_fields(word(40)?) >> INHERIT_BIT & 1 != 0,
            period: word(16)?,
            branch_sample_type: word(72).unwrap_or(0),
            user_registers: word(80).unwrap_or(0),
        })
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    pub(super) fn is_tracepoint(&self) -> bool {
        self.pmu == abi::PERF_TYPE_TRACEPOINT
    }

    /// Whether its samples have counts, each with the id of its event: `perf record -e '{a,b}:S'`.
    #[inline]
    pub(super) fn reads_counts(&self) -> bool {
        self.has(SAMPLE_READ) && self.read_format & u64::from(abi::PERF_FORMAT_ID) != 0
    }

    /// The room that those of the one-word `fields` take that are present.
    #[inline]
    fn size_of(&self, fields: u64) -> usize {
        (self.sample_type & fields).count_ones() as usize * 8
    }

    /// Splits the body of a record that isn't a sample from the ids that follow it.
    pub fn split_trailer<'a>(&self, mut body: Bytes<'a>) -> Option<(Bytes<'a>, Bytes<'a>)> {
        let fields = SAMPLE_TID
            | SAMPLE_TIME
            | SAMPLE_ID
            | SAMPLE_STREAM_ID
            | SAMPLE_CPU
            | SAMPLE_IDENTIFIER;
        let size = if self.sample_id_all {
            self.size_of(fields)
        } else {
            0
        };
        Some((body.take(body.rest.len().checked_sub(size)?)?, body))
    }

    /// The time of a record that isn't a sample.
    pub fn trailer_time(&self, body: Bytes) -> Option<u64> {
        let (_, trailer) = self.split_trailer(body).filter(|_| self.has(SAMPLE_TIME))?;
        trailer.at(self.size_of(SAMPLE_TID))?.u64()
    }

    pub(super) fn trailer_id(&self, body: Bytes) -> Option<u64> {
        let after = match self.has(SAMPLE_IDENTIFIER) {
            true => 0,
            false => self
                .has(SAMPLE_ID)
                .then(|| self.size_of(SAMPLE_STREAM_ID | SAMPLE_CPU))?,
        };
        let (_, trailer) = self.split_trailer(body)?;
        trailer
            .at(trailer.rest.len().checked_sub(after + 8)?)?
            .u64()
    }

    /// Where a sample's id lies in its body.
    pub(super) fn id_offset(&self) -> Option<u8> {
        let before = self.size_of(SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_ADDR);
        self.has(SAMPLE_IDENTIFIER)
            .then_some(0)
            .or(self.has(SAMPLE_ID).then_some(before as u8))
    }

    pub(super) fn time_offset(&self) -> Option<u8> {
        self.has(SAMPLE_TIME)
            .then(|| self.size_of(SAMPLE_IDENTIFIER | SAMPLE_IP | SAMPLE_TID) as u8)
    }

    /// A name for recordings that store none.
    pub(super) fn fallback_name(&self) -> String {
        let (kind, config) = (self.pmu, self.config);
        match (Generic { kind, config }).usual_name() {
            Some(name) => name.into(),
            None if self.is_tracepoint() => format!("tracepoint:{config}"),
            None => format!("pmu{kind}/config={config:#x}/"),
        }
    }
}
