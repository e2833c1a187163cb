//! What a recording says about itself: its "features", in perf's word.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::bytes::{ByteOrder, Bytes, bounded_name, until_nul};
use super::catalog::{Catalog, EventType};
use super::format::Format;
use super::record::Header;
use crate::input::MAX_SECTION_BYTES;

pub(super) const TRACING_DATA: u64 = 1;
const BUILD_IDS: u64 = 2;
const HOSTNAME: u64 = 3;
pub(super) const ARCH: u64 = 6;
const EVENT_DESCRIPTIONS: u64 = 12;
pub(super) const DIRECTORY: u64 = 24;
const CLOCK_DATA: u64 = 29;
pub(super) const SIMPLEPERF_INFO: u64 = 129;

/// The features that [`Metadata::add_feature`] reads.
pub(super) const WANTED: [u64; 7] = [
    TRACING_DATA,
    BUILD_IDS,
    HOSTNAME,
    ARCH,
    EVENT_DESCRIPTIONS,
    CLOCK_DATA,
    SIMPLEPERF_INFO,
];

const MAX_BUILD_IDS: usize = 1 << 16;

/// A hardware trace that holds branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AuxTrace {
    IntelPt,
    IntelBts,
    CoreSight,
}

impl AuxTrace {
    /// From perf's `enum auxtrace_type`.
    pub(super) fn of_type(number: u32) -> Option<Self> {
        match number {
            1 => Some(Self::IntelPt),
            2 => Some(Self::IntelBts),
            3 => Some(Self::CoreSight),
            _ => None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Metadata {
    pub catalog: Catalog,
    pub host: Option<String>,
    /// As `uname -m` gives it.
    pub arch: Option<String>,
    /// By path. Before Linux 5.11, perf padded each to 20 bytes and kept no length.
    pub build_ids: HashMap<Vec<u8>, Vec<u8>>,
    /// What to add to a sample's time for nanoseconds since 1970.
    pub wall_clock_offset_ns: Option<i128>,
    pub aux_trace: Option<AuxTrace>,
    /// The events that were opened on some threads, and not on whole CPUs, by their place in the catalog.
    per_thread: HashSet<usize>,
    tracing_data_bytes: u64,
}

impl Metadata {
    /// Returns `None` if the section is malformed. What came before the fault is kept.
    pub(super) fn add_feature(&mut self, feature: u64, mut bytes: Bytes) -> Option<()> {
        match feature {
            TRACING_DATA => self.add_tracing_data(bytes.rest)?,
            BUILD_IDS => {
                while !bytes.rest.is_empty() {
                    let header = Header::parse(&mut bytes)?;
                    self.add_build_id(header, bytes.take(header.size.checked_sub(Header::SIZE)?)?)?;
                }
            }
            HOSTNAME => self.host = Some(bounded_name(bytes.counted_string()?)),
            ARCH => self.arch = Some(bounded_name(bytes.counted_string()?)),
            EVENT_DESCRIPTIONS => self.add_event_names(bytes)?,
            CLOCK_DATA => {
                let (_version_and_clock, wall_ns, sample_ns) =
                    (bytes.u64()?, bytes.u64()?, bytes.u64()?);
                self.wall_clock_offset_ns = Some(i128::from(wall_ns) - i128::from(sample_ns));
            }
            SIMPLEPERF_INFO => self.add_simpleperf_info(bytes),
            _ => {}
        }
        Some(())
    }

    /// Whether an event was recorded for some threads alone, as it is without `-a`.
    pub fn is_per_thread(&self, event: &EventType) -> bool {
        event.attr.enable_on_exec || self.per_thread.contains(&event.index)
    }

    /// For each id: its buffer, its CPU and its thread, which is -1 for a whole CPU.
    pub(super) fn add_id_index(&mut self, mut body: Bytes) -> Option<()> {
        for _ in 0..body.u64()? {
            let (id, _, thread) = (body.u64()?, body.words(2)?, body.u64()?);
            self.per_thread
                .extend(self.catalog.index_of(id).filter(|_| thread as i32 != -1));
        }
        Some(())
    }

    pub(super) fn add_build_id(&mut self, header: Header, mut body: Bytes) -> Option<()> {
        const HAS_LENGTH: u16 = 1 << 15;
        let (_pid, id) = (body.u32()?, body.take(24)?.rest);
        let len = if header.misc & HAS_LENGTH != 0 {
            id[20].min(20)
        } else {
            20
        };
        let (id, path) = (&id[..len.into()], until_nul(body.rest));
        let fits = self.build_ids.len() < MAX_BUILD_IDS && path.len() <= libc::PATH_MAX as usize;
        if fits && !header.is_from_guest() && id.iter().any(|&byte| byte != 0) {
            self.build_ids.insert(path.to_vec(), id.to_vec());
        }
        fits.then_some(())
    }

    fn add_event_names(&mut self, mut bytes: Bytes) -> Option<()> {
        let (count, attr_size) = (bytes.u32()?, bytes.u32()?);
        for position in 0..count as usize {
            bytes.take(attr_size)?;
            let id_count = bytes.u32()?;
            let name = bytes.counted_string()?;
            let first_id = bytes.words(id_count.into())?.u64();
            let index = first_id
                .and_then(|id| self.catalog.index_of(id))
                .unwrap_or(position);
            self.catalog.rename(index, name);
        }
        Some(())
    }

    /// Pairs of strings. One of them has a line `name,pmu,config` for each event, in order.
    fn add_simpleperf_info(&mut self, mut bytes: Bytes) {
        while let (Some(key), Some(value)) = (bytes.c_string(), bytes.c_string()) {
            if key != b"event_type_info" {
                continue;
            }
            for (index, line) in value.split(|&byte| byte == b'\n').enumerate() {
                if let Some(name) = line.rsplitn(3, |&byte| byte == b',').nth(2) {
                    self.catalog.rename(index, name);
                }
            }
        }
    }

    /// The tracefs files that describe the recorded tracepoints, in trace-cmd's container.
    pub(super) fn add_tracing_data(&mut self, data: &[u8]) -> Option<()> {
        self.tracing_data_bytes += data.len() as u64;
        (self.tracing_data_bytes <= MAX_SECTION_BYTES).then_some(())?;
        let mut bytes = ByteOrder::Little.bytes(data.strip_prefix(b"\x17\x08Dtracing")?);
        let _version = bytes.c_string()?;
        bytes.order = if bytes.u8()? == 0 {
            ByteOrder::Little
        } else {
            ByteOrder::Big
        };
        let (long_size, _page_size) = (bytes.u8()?, bytes.u32()?);
        for _header_page_and_header_event in 0..2 {
            bytes.c_string()?;
            sized_file(&mut bytes)?;
        }
        self.add_system(&mut bytes, b"ftrace", long_size)?;
        for _ in 0..bytes.u32()? {
            let system = bytes.c_string()?;
            self.add_system(&mut bytes, system, long_size)?;
        }
        Some(())
    }

    fn add_system(&mut self, bytes: &mut Bytes, system: &[u8], long_size: u8) -> Option<()> {
        let system = bounded_name(system);
        for _ in 0..bytes.u32()? {
            let text = String::from_utf8_lossy(sized_file(bytes)?);
            // An event whose format doesn't parse is shown raw, with a warning.
            if let Ok(format) = Format::parse(&system, &text, bytes.order, long_size.into()) {
                self.catalog.add_format(Arc::new(format));
            }
        }
        Some(())
    }
}

fn sized_file<'a>(bytes: &mut Bytes<'a>) -> Option<&'a [u8]> {
    let len = bytes.u64()?;
    Some(bytes.take(len)?.rest)
}
