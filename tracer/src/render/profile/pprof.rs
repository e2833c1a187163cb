//! A profile in pprof's format: `profile.proto`, gzipped.

use std::collections::HashMap;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use prost::encoding::{bytes, uint64};

use crate::model::{Field, Profile, Stack};
use crate::text::inert;

/// A message whose fields are numbers, given with their tags.
fn numbers(fields: &[(u32, u64)]) -> Vec<u8> {
    let mut message = Vec::new();
    fields
        .iter()
        .for_each(|(tag, value)| uint64::encode(*tag, value, &mut message));
    message
}

pub fn write(profile: &Profile, to: impl Write) -> io::Result<()> {
    const SAMPLE_TYPE: u32 = 1;
    const SAMPLE: u32 = 2;
    const LOCATION: u32 = 4;
    const FUNCTION: u32 = 5;
    const STRING_TABLE: u32 = 6;
    const DURATION_NANOS: u32 = 10;

    // A string's index is also the id of the function and of the location that it names.
    let mut out = numbers(&[(DURATION_NANOS, profile.length_ns)]);
    let mut indexes: HashMap<&str, u64> = HashMap::new();
    let mut intern = |text, out: &mut Vec<u8>| {
        let next = indexes.len() as u64;
        *indexes.entry(text).or_insert_with(|| {
            bytes::encode(STRING_TABLE, &inert(text).as_bytes().to_vec(), out);
            if next > 0 {
                bytes::encode(FUNCTION, &numbers(&[(1, next), (2, next)]), out);
                let mut location = numbers(&[(1, next)]);
                bytes::encode(4, &numbers(&[(1, next)]), &mut location);
                bytes::encode(LOCATION, &location, out);
            }
            next
        })
    };
    intern("", &mut out);
    let has_run = profile.states.contains(&Field::Run);
    let [counted, timed] = if has_run {
        ["samples", "wall"]
    } else {
        ["waits", "off_cpu"]
    };
    for [kind, unit] in [[counted, "count"], [timed, "nanoseconds"]] {
        let value_type = numbers(&[(1, intern(kind, &mut out)), (2, intern(unit, &mut out))]);
        bytes::encode(SAMPLE_TYPE, &value_type, &mut out);
    }
    for (spans, stacks) in profile.merged(Stack::path) {
        let path = stacks[0]
            .path()
            .into_iter()
            .rev()
            .filter(|frame| !frame.is_empty());
        let mut fields: Vec<_> = path.map(|frame| (1, intern(frame, &mut out))).collect();
        let count = if has_run {
            super::samples(&stacks)
        } else {
            spans.count
        };
        fields.extend([(2, count), (2, spans.ns)]);
        bytes::encode(SAMPLE, &numbers(&fields), &mut out);
    }
    let mut gzip = GzEncoder::new(to, Compression::default());
    gzip.write_all(&out)?;
    gzip.finish().map(drop)
}
