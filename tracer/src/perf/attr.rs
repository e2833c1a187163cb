//! The events that were recorded, and the layout that each gives its records.

use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::bytes::{Bytes, bounded_name};
use super::format::Format;
use super::generic::Generic;

const MAX_EVENT_TYPES: usize = 1 << 16;
/// The kernel hands out one id for each event on each CPU or thread.
const MAX_EVENT_IDS: usize = 1 << 22;

pub(super) const NO_FORMATS: &str = "it lacks the tracepoints' formats, which perf writes last; \
    as root on the machine that made it, before a reboot, the kernel's own are used";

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
}

impl Attr {
    /// Takes one attribute, of whichever version, from the front of `bytes`.
    pub fn parse(bytes: &mut Bytes) -> Option<Self> {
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
            period: word(16)?,
            branch_sample_type: word(72).unwrap_or(0),
            user_registers: word(80).unwrap_or(0),
        })
    }

    #[inline]
    pub fn has(&self, field: u64) -> bool {
        self.sample_type & field != 0
    }

    fn is_tracepoint(&self) -> bool {
        self.pmu == abi::PERF_TYPE_TRACEPOINT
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

    fn trailer_id(&self, body: Bytes) -> Option<u64> {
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
    fn id_offset(&self) -> Option<u8> {
        let before = self.size_of(SAMPLE_IP | SAMPLE_TID | SAMPLE_TIME | SAMPLE_ADDR);
        self.has(SAMPLE_IDENTIFIER)
            .then_some(0)
            .or(self.has(SAMPLE_ID).then_some(before as u8))
    }

    fn time_offset(&self) -> Option<u8> {
        self.has(SAMPLE_TIME)
            .then(|| self.size_of(SAMPLE_IDENTIFIER | SAMPLE_IP | SAMPLE_TID) as u8)
    }

    /// A name for recordings that store none.
    fn fallback_name(&self) -> String {
        let (kind, config) = (self.pmu, self.config);
        match (Generic { kind, config }).usual_name() {
            Some(name) => name.into(),
            None if self.is_tracepoint() => format!("tracepoint:{config}"),
            None => format!("pmu{kind}/config={config:#x}/"),
        }
    }
}

#[derive(Debug)]
pub(crate) struct EventType {
    /// Its place in the catalog, for tables that consumers keep beside it.
    pub index: usize,
    pub name: String,
    pub attr: Attr,
    pub format: Option<Arc<Format>>,
}

/// All that it takes to put an event's samples in order.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    /// The event's place in the catalog.
    pub index: u32,
    /// Where the time lies in a sample's body.
    pub time_offset: Option<u8>,
}

impl Owner {
    fn of(event: &EventType) -> Self {
        Self {
            index: event.index as u32,
            time_offset: event.attr.time_offset(),
        }
    }
}

/// Every event of a recording, and the ids by which records name them.
#[derive(Debug, Default)]
pub(crate) struct Catalog {
    types: Vec<EventType>,
    by_id: HashMap<u64, usize>,
    /// The same for the first ids, which the kernel hands out in a run: by distance from `first_id`.
    by_near_id: Vec<Option<Owner>>,
    first_id: u64,
    /// All events of a recording put the id in the same place.
    id_offset: Option<u8>,
    /// Tracepoints that wait for their format, by tracepoint id.
    without_format: HashMap<u64, Vec<usize>>,
}

impl Catalog {
    pub fn types(&self) -> &[EventType] {
        &self.types
    }

    pub fn has(&self, name: &str) -> bool {
        self.types.iter().any(|event| event.name == name)
    }

    /// The message for a recording that won't do: what it has, and the command that would.
    pub fn lack(&self, what: &str, command: &str) -> String {
        const MAX_LISTED: usize = 20;
        let mut names: Vec<_> = self
            .types
            .iter()
            .take(MAX_LISTED)
            .map(|event| event.name.as_str())
            .collect();
        names.extend((self.types.len() > MAX_LISTED).then_some("…"));
        let cause = if self.lacks_formats() {
            format!(", but {NO_FORMATS}")
        } else {
            String::new()
        };
        format!(
            "the recording has {what}. It has {}{cause}. Record with `{command}`",
            names.join(", ")
        )
    }

    pub fn add(&mut self, attr: Attr) -> Result<usize> {
        let index = self.types.len();
        ensure!(
            index < MAX_EVENT_TYPES,
            "it has more than {MAX_EVENT_TYPES} kinds of event"
        );
        self.id_offset = self.id_offset.or(attr.id_offset());
        self.types.push(EventType {
            index,
            name: attr.fallback_name(),
            attr,
            format: None,
        });
        if attr.is_tracepoint() {
            self.without_format
                .entry(attr.config)
                .or_default()
                .push(index);
        }
        Ok(index)
    }

    pub fn add_id(&mut self, index: usize, id: u64) -> Result<()> {
        ensure!(
            self.by_id.len() < MAX_EVENT_IDS,
            "it has more than {MAX_EVENT_IDS} event ids"
        );
        if index < self.types.len() {
            if self.by_id.is_empty() {
                self.first_id = id;
            }
            self.by_id.insert(id, index);
            if let Ok(distance) = u16::try_from(id.wrapping_sub(self.first_id)).map(usize::from) {
                self.by_near_id
                    .resize(self.by_near_id.len().max(distance + 1), None);
                self.by_near_id[distance] = Some(Owner::of(&self.types[index]));
            }
        }
        Ok(())
    }

    /// Gives a format to the tracepoints that were added with its id.
    pub fn add_format(&mut self, format: Arc<Format>) {
        for index in self.without_format.remove(&format.id()).unwrap_or_default() {
            self.types[index].name = format.name().to_owned();
            self.types[index].format = Some(format.clone());
        }
    }

    pub fn lacks_formats(&self) -> bool {
        !self.without_format.is_empty()
    }

    /// A tracepoint keeps the name in its format, which has none of perf's modifiers.
    pub fn rename(&mut self, index: usize, name: &[u8]) {
        if let Some(event) = self
            .types
            .get_mut(index)
            .filter(|event| event.format.is_none())
        {
            event.name = bounded_name(name);
        }
    }

    pub fn index_of(&self, id: u64) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    /// The event that a sample belongs to.
    #[inline(always)]
    pub fn owner_of_sample(&self, body: Bytes) -> Option<Owner> {
        let id = match self.id_offset {
            Some(offset) if self.types.len() > 1 => body.u64_at(offset)?,
            _ => 0,
        };
        match self.by_near_id.get(id.wrapping_sub(self.first_id) as usize) {
            Some(&Some(owner)) => Some(owner),
            _ => self.owner_of_far_id(id),
        }
    }

    #[cold]
    fn owner_of_far_id(&self, id: u64) -> Option<Owner> {
        // The records that perf makes up itself have id 0.
        let index = self.index_of(id).or((id == 0).then_some(0))?;
        self.types.get(index).map(Owner::of)
    }

    /// The event whose layout any other record has.
    pub fn owner_of_sideband(&self, body: Bytes) -> Option<&EventType> {
        let id = self.types.first()?.attr.trailer_id(body);
        self.types
            .get(id.and_then(|id| self.index_of(id)).unwrap_or(0))
    }
}
