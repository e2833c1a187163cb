//! A capture's header, and its records in compressed blocks. A block has a checksum, so it is read whole or not at all.

use std::io;

use anyhow::{Context, Result, ensure};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::{CParameter, find_frame_compressed_size};

use super::wire::{Record, VERSION};
use crate::input::{Input, WINDOW_BYTES};

/// zstd passes over a frame that starts with this and its length.
const SKIPPABLE: [u8; 4] = [0x50, 0x2a, 0x4d, 0x18];
/// A skippable frame, which the version ends.
const MAGIC: &[u8] = b"\x50\x2a\x4d\x18\x12\0\0\0tracer capture";
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// A block ends with the record that takes it past this.
pub const FULL_BYTES: usize = 192 << 10;
/// Room for that and the largest record. Compressed, it still fits the input's window.
const MAX_BYTES: usize = 240 << 10;
/// The most that decompression may multiply a capture's size by. Real ones reach about 5.
const MAX_RATIO: usize = 32;
const LEVEL: i32 = 3;

pub fn header() -> Vec<u8> {
    [MAGIC, &VERSION.to_le_bytes()].concat()
}

pub fn is_capture(input: &mut Input) -> io::Result<bool> {
    Ok(input.peek(MAGIC.len())? == MAGIC)
}

/// A block. If it shrinks by more than a reader allows, padding comes before it.
pub fn pack(records: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = Compressor::new(LEVEL)?;
    compressor.set_parameter(CParameter::ChecksumFlag(true))?;
    let block = compressor.compress(records)?;
    let least = records.len().div_ceil(MAX_RATIO);
    Ok(match least.saturating_sub(block.len()) {
        0 => block,
        lack => {
            let length = (lack as u32).to_le_bytes();
            [&SKIPPABLE[..], &length, &vec![0; lack], &block].concat()
        }
    })
}

/// A capture with these bytes as its one block's records. A checksum would hide any other change from the parser.
#[cfg(any(test, fuzzing))]
pub fn of_records(records: &[u8]) -> Vec<u8> {
    [header(), pack(records).expect("room in memory")].concat()
}

/// Visits each record with the decompressed bytes so far, up to the end or to a block that is torn or damaged.
pub fn read(input: &mut Input, mut visit: impl FnMut(Record, u64) -> Result<()>) -> Result<()> {
    input.seek(0)?;
    let version = input.peek(HEADER_BYTES)?.strip_prefix(MAGIC);
    let version = version.and_then(|bytes| bytes.try_into().ok());
    let version = u32::from_le_bytes(version.context("it ends within its header")?);
    ensure!(
        version <= VERSION,
        "it is a capture of version {version}, and this tracer reads up to version {VERSION}: use a newer tracer"
    );
    input.consume(HEADER_BYTES);
    let (mut decompressor, mut block) = (Decompressor::new()?, Vec::with_capacity(MAX_BYTES));
    let mut plain_bytes = 0;
    loop {
        // Filling the window moves all that is in it, which would be slow for each of many small blocks.
        if find_frame_compressed_size(input.buffered()).is_err() {
            input.peek(WINDOW_BYTES)?;
        }
        let Ok(length) = find_frame_compressed_size(input.buffered()) else {
            return Ok(());
        };
        block.clear();
        let packed = &input.buffered()[..length];
        if (decompressor.decompress_to_buffer(packed, &mut block)).is_err() {
            return Ok(());
        }
        input.consume(length);
        plain_bytes += block.len() as u64;
        ensure!(
            plain_bytes <= input.position() * MAX_RATIO as u64,
            "it decompresses to over {MAX_RATIO} times its size, which no capture does"
        );
        let mut rest = &block[..];
        while !rest.is_empty() {
            let record;
            (record, rest) = postcard::take_from_bytes(rest).context("a record is malformed")?;
            visit(record, plain_bytes)?;
        }
    }
}
