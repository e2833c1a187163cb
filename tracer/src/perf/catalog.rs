//! The events that were recorded, and which of them a record belongs to.

use std::sync::Arc;

use anyhow::{Result, ensure};
use foldhash::HashMap;
use perf_event_open_sys::bindings as abi;

use super::attr::Attr;
use super::bytes::{Bytes, bounded_name};
use super::format::Format;

const MAX_EVENT_TYPES: usize = 1 << 16;
/// The kernel hands out one id for each event on each CPU or thread.
const MAX_EVENT_IDS: usize = 1 << 22;

pub(super) const NO_FORMATS: &str = "it lacks the tracepoints' formats, which perf writes last; \
    as root on the machine that made it, before a reboot, the kernel's own are used";

#[derive(Debug)]
pub(crate) struct EventType {
    /// Its place in the catalog, for tables that consumers keep beside it.
    pub index: usize,
    pub name: String,
    pub attr: Attr,
    pub format: Option<Arc<Format>>,
}

impl EventType {
    /// That of `perf record --off-cpu`. A sample's period is time off the CPU.
    #[inline]
    pub fn is_off_cpu(&self) -> bool {
        (self.attr.pmu, self.attr.config)
            == (
                abi::PERF_TYPE_SOFTWARE,
                abi::PERF_COUNT_SW_BPF_OUTPUT.into(),
            )
            && self.name.starts_with("offcpu-time")
    }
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
            self.types[index].name = bounded_name(format.name().as_bytes());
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
