//! A profile in pprof's format: `profile.proto`, gzipped.

use std::collections::HashMap;
use std::hash::Hash;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, uint64};

use crate::model::{Binary, Field, Frame, Layer, Name, Profile, Stack};
use crate::text::escaped;

/// The fields of the message `Profile`.
const SAMPLE_TYPE: u32 = 1;
const SAMPLE: u32 = 2;
const MAPPING: u32 = 3;
const LOCATION: u32 = 4;
const FUNCTION: u32 = 5;
const STRING_TABLE: u32 = 6;
const DURATION_NANOS: u32 = 10;

/// A message whose fields are numbers, given with their tags.
fn numbers(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields
        .iter()
        .for_each(|(tag, value)| uint64::encode(*tag, value, &mut message));
    message
}

/// The id of a key, counting from 1, and whether it is new.
fn id_of<K: Eq + Hash>(ids: &mut HashMap<K, u64>, key: K) -> (u64, bool) {
    let next = ids.len() as u64 + 1;
    let id = *ids.entry(key).or_insert(next);
    (id, id == next)
}

/// Writes each entry of a table when it is first referred to.
#[derive(Default)]
struct Encoder {
    out: Vec<u8>,
    strings: HashMap<Name, u64>,
    mappings: HashMap<Binary, u64>,
    /// By the indexes of the name and of the file.
    functions: HashMap<(u64, u64), u64>,
    locations: HashMap<Frame, u64>,
}

impl Encoder {
    fn string(&mut self, text: &str) -> u64 {
        let (id, is_new) = id_of(&mut self.strings, text.into());
        if is_new {
            bytes::encode(
                STRING_TABLE,
                &escaped(text).as_bytes().to_vec(),
                &mut self.out,
            );
        }
        id - 1
    }

    fn mapping(&mut self, binary: &Binary) -> u64 {
        let (id, is_new) = id_of(&mut self.mappings, binary.clone());
        if is_new {
            let path = self.string(&binary.path);
            let build_id = self.string(binary.build_id.as_deref().unwrap_or_default());
            // The last four say that it has its functions, files, lines and inlined frames, so that pprof looks for none.
            let fields = [
                (1, id),
                (5, path),
                (6, build_id),
                (7, 1),
                (8, 1),
                (9, 1),
                (10, 1),
            ];
            bytes::encode(MAPPING, &numbers(&fields), &mut self.out);
        }
        id
    }

    fn function(&mut self, frame: &Frame) -> u64 {
        let name = self.string(frame.function());
        let file = self.string(
            frame
                .symbol()
                .source
                .as_ref()
                .map_or("", |source| &source.path),
        );
        let (id, is_new) = id_of(&mut self.functions, (name, file));
        if is_new {
            bytes::encode(
                FUNCTION,
                &numbers(&[(1, id), (2, name), (4, file)]),
                &mut self.out,
            );
        }
        id
    }

    fn location(&mut self, frame: &Frame) -> u64 {
        let (id, is_new) = id_of(&mut self.locations, frame.clone());
        if is_new {
            let symbol = frame.symbol();
            let mapping = symbol
                .binary
                .as_ref()
                .map_or(0, |binary| self.mapping(binary));
            let line = symbol.source.as_ref().map_or(0, |source| source.line);
            let mut location = numbers(&[(1, id), (2, mapping)]);
            let line = numbers(&[(1, self.function(frame)), (2, line.into())]);
            bytes::encode(4, &line, &mut location);
            bytes::encode(LOCATION, &location, &mut self.out);
        }
        id
    }
}

/// Innermost first: the waker's frames going back out, a divider, its own frames, the state and the name.
fn path(stack: &Stack) -> Vec<Frame> {
    let divider = (!stack.waker.is_empty()).then(|| "--".into());
    let own = stack.frames.iter().rev().cloned();
    let roots = [stack.state.word().into(), stack.comm.clone().into()];
    let path = stack
        .waker
        .iter()
        .cloned()
        .chain(divider)
        .chain(own)
        .chain(roots);
    path.filter(|frame: &Frame| !frame.is_empty()).collect()
}

pub fn write(profile: &Profile, to: impl Write) -> io::Result<()> {
    let mut encoder = Encoder {
        out: numbers(&[(DURATION_NANOS, profile.length_ns)]),
        ..Encoder::default()
    };
    encoder.string("");
    let has_run = profile.states.contains(&Field::Run);
    let [counted, timed] = if has_run {
        ["samples", "wall"]
    } else {
        ["waits", "off_cpu"]
    };
    for [kind, unit] in [[counted, "count"], [timed, "nanoseconds"]] {
        let value_type = numbers(&[(1, encoder.string(kind)), (2, encoder.string(unit))]);
        bytes::encode(SAMPLE_TYPE, &value_type, &mut encoder.out);
    }
    let merged = profile.merged(path);
    // pprof takes the first mapping for the program.
    let frames = merged.iter().flat_map(|(_, stacks)| &stacks[0].frames);
    let mut programs = frames.filter(|frame| frame.layer() == Layer::Program);
    if let Some(program) = programs.find_map(|frame| frame.symbol().binary.as_ref()) {
        encoder.mapping(program);
    }
    for (spans, stacks) in &merged {
        let path = path(stacks[0]);
        let mut fields: Vec<_> = path
            .iter()
            .map(|frame| (1, encoder.location(frame)))
            .collect();
        let count = if has_run {
            super::samples(stacks)
        } else {
            spans.count
        };
        fields.extend([(2, count), (2, spans.ns)]);
        bytes::encode(SAMPLE, &numbers(&fields), &mut encoder.out);
    }
    let mut gzip = GzEncoder::new(to, Compression::default());
    gzip.write_all(&encoder.out)?;
    gzip.finish().map(drop)
}
