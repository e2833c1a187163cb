//! The start of a recording and, in file mode, the sections that it points to.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};

use super::attr::Attr;
use super::bytes::{ByteOrder, Bytes};
use super::metadata::{self, Metadata};
use crate::input::Input;

const PIPE_HEADER_SIZE: usize = 16;
const FILE_HEADER_SIZE: usize = 104;

/// A recording whose input stands at its first record.
pub(super) struct Opened {
    pub input: Input,
    pub order: ByteOrder,
    pub metadata: Metadata,
    /// Where the records end. Unknown in pipe mode, and if the recorder was killed.
    pub data_end: Option<u64>,
    pub is_simpleperf: bool,
    /// `perf record --threads` puts the samples in files beside this one.
    pub has_parts: bool,
    pub warnings: BTreeSet<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Section {
    offset: u64,
    len: u64,
}

impl Section {
    fn parse(bytes: &mut Bytes) -> Option<Self> {
        Some(Self {
            offset: bytes.u64()?,
            len: bytes.u64()?,
        })
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.len)
    }

    fn read(self, input: &mut Input) -> Result<Option<Vec<u8>>> {
        input.seek(self.offset)?;
        input.read_section(self.len)
    }
}

struct FileHeader {
    attr_size: u64,
    attrs: Section,
    data: Section,
    features: Vec<u64>,
}

impl FileHeader {
    fn parse(mut bytes: Bytes) -> Option<Self> {
        bytes.take(PIPE_HEADER_SIZE)?;
        let attr_size = bytes.u64()?;
        let (attrs, data) = (Section::parse(&mut bytes)?, Section::parse(&mut bytes)?);
        let _event_types = Section::parse(&mut bytes)?;
        let mut bitmap: Vec<u64> = bytes.words(4)?.u64s().collect();
        // The bitmap is made of C longs. Every recorder sets ARCH, which shows how wide they were.
        if bytes.order == ByteOrder::Big && bitmap[0] >> metadata::ARCH & 1 == 0 {
            bitmap
                .iter_mut()
                .for_each(|word| *word = word.rotate_left(32));
        }
        let features = (0..256)
            .filter(|&bit| bitmap[bit as usize / 64] >> (bit % 64) & 1 != 0)
            .collect();
        Some(Self {
            attr_size,
            attrs,
            data,
            features,
        })
    }
}

pub(super) fn open(mut input: Input) -> Result<Opened> {
    const CUT_SHORT: &str = "it ends within its header";
    let start = input.peek(PIPE_HEADER_SIZE)?;
    let order = match start.get(..8) {
        Some(b"PERFILE2") => ByteOrder::Little,
        Some(b"2ELIFREP") => ByteOrder::Big,
        Some(b"PERFFILE" | b"ELIFFREP") => {
            bail!("it is in the format of perf before 3.4, which is not supported")
        }
        _ if start.is_empty() => bail!("it is empty"),
        _ => bail!("it is not a perf.data file, plain or compressed with gzip or zstd"),
    };
    let header_size = order.bytes(&start[8..]).u64().context(CUT_SHORT)?;
    let mut opened = Opened {
        input,
        order,
        metadata: Metadata::default(),
        data_end: None,
        is_simpleperf: false,
        has_parts: false,
        warnings: BTreeSet::new(),
    };
    if header_size == PIPE_HEADER_SIZE as u64 {
        opened.input.consume(PIPE_HEADER_SIZE);
        return Ok(opened);
    }

    opened.input = opened.input.into_seekable()?;
    let header =
        FileHeader::parse(order.bytes(opened.input.peek(FILE_HEADER_SIZE)?)).context(CUT_SHORT)?;
    opened.has_parts = header.features.contains(&metadata::DIRECTORY);
    opened.is_simpleperf = header.features.contains(&metadata::SIMPLEPERF_INFO);
    opened.read_attrs(&header)?;
    // perf fills in the size of the data, and writes the features, only as it exits.
    if header.data.len == 0 {
        opened.warnings.insert(
            "the recorder did not finish this file: reading the records that it has".into(),
        );
    } else {
        opened.data_end = Some(header.data.end());
        opened.read_features(&header)?;
    }
    opened.input.seek(header.data.offset)?;
    Ok(opened)
}

impl Opened {
    fn read_attrs(&mut self, header: &FileHeader) -> Result<()> {
        const DAMAGED: &str = "its list of events is damaged or cut short";
        let table = header.attrs.read(&mut self.input)?.context(DAMAGED)?;
        let mut table = self.order.bytes(&table);
        let mut id_sections = Vec::new();
        while !table.rest.is_empty() {
            let mut entry = table.take(header.attr_size).context(DAMAGED)?;
            let attr = Attr::parse(&mut entry).context(DAMAGED)?;
            let ids = Section::parse(&mut entry).context(DAMAGED)?;
            id_sections.push((ids, self.metadata.catalog.add(attr)?));
        }
        // In order and without overlap, they take one pass however many there are.
        id_sections.retain(|(ids, _)| ids.len > 0);
        id_sections.sort_unstable();
        ensure!(
            id_sections.is_sorted_by(|(a, _), (b, _)| a.end() <= b.offset),
            DAMAGED
        );
        for (ids, index) in id_sections {
            let ids = ids.read(&mut self.input)?.context(DAMAGED)?;
            for id in self.order.bytes(&ids).u64s() {
                self.metadata.catalog.add_id(index, id)?;
            }
        }
        Ok(())
    }

    fn read_features(&mut self, header: &FileHeader) -> Result<()> {
        let table = Section {
            offset: header.data.end(),
            len: header.features.len() as u64 * 16,
        };
        let table = table
            .read(&mut self.input)
            .ok()
            .flatten()
            .unwrap_or_default();
        let mut table = self.order.bytes(&table);
        for &feature in &header.features {
            let section = Section::parse(&mut table);
            if !metadata::WANTED.contains(&feature) {
                continue;
            }
            let bytes = section.map_or(Ok(None), |section| section.read(&mut self.input));
            let fault = match bytes {
                Ok(Some(bytes))
                    if self
                        .metadata
                        .add_feature(feature, self.order.bytes(&bytes))
                        .is_some() =>
                {
                    continue;
                }
                Ok(Some(_)) => format!("its metadata section {feature} is damaged"),
                Ok(None) => "it is truncated: metadata at its end is missing".to_owned(),
                Err(error) => format!("its metadata section {feature} cannot be read: {error}"),
            };
            self.warnings.insert(fault);
        }
        Ok(())
    }
}
