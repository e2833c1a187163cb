//! Entry points that feed arbitrary bytes to each parser, for `cargo fuzz` and the property tests.

use std::fs::File;
use std::hint::black_box;
use std::io::Write;

use rustix::fs::{MemfdFlags, memfd_create};

use crate::source::perf::Reader;
use crate::source::perf::bytes::ByteOrder;
use crate::source::perf::record::Record;
use crate::tracepoint::Format;

/// Parses the bytes before the first NUL as a tracepoint's format, and decodes the rest with it.
pub fn tracepoint_format(data: &[u8]) {
    let (text, record) = data.split_at(
        data.iter()
            .position(|&byte| byte == 0)
            .unwrap_or(data.len()),
    );
    for (order, long_size) in [(ByteOrder::Little, 8), (ByteOrder::Big, 4)] {
        if let Ok(format) = Format::parse("fuzz", &String::from_utf8_lossy(text), order, long_size)
        {
            decode(&format, record);
        }
    }
}

fn decode(format: &Format, record: &[u8]) {
    for field in format.fields() {
        black_box(field.read(record).map(|value| value.to_string()));
    }
}

fn open(data: &[u8]) -> Option<Reader> {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).expect("a file in memory"));
    file.write_all(data).expect("room in memory");
    Reader::new(file).ok()
}

/// Reads the bytes as a recording, in each way that a command would.
pub fn perf_data(data: &[u8]) {
    let Some(mut reader) = open(data) else { return };
    let _ = reader.try_for_each(|record| {
        if let Record::Sample(sample) = record {
            black_box(sample.branches().count());
            sample
                .event
                .format
                .iter()
                .for_each(|format| decode(format, sample.raw));
        }
        Ok(())
    });
    black_box(reader.warnings());
}
