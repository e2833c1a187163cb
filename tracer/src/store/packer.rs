//! Compresses a file's intervals as one, to take its place once it has ended.
//!
//! Each interval then refers to the one before it, so a process that only sleeps takes a few bytes.

use std::fs::File;
use std::io::{self, Write};

use zstd::stream::raw::CParameter;
use zstd::stream::write::Encoder;

const LEVEL: i32 = 7;
/// It looks back over about two intervals, within these bounds. Each is a power of two.
const WINDOW_BYTES: (usize, usize) = (1 << 20, 64 << 20);

pub struct Packer {
    encoder: Encoder<'static, File>,
    /// The length of the frames that it has taken.
    pub taken_bytes: u64,
}

impl Packer {
    /// `first` is the frame of the file's first interval.
    pub fn start(to: File, first: &[u8]) -> io::Result<Self> {
        let line = zstd::decode_all(first)?;
        let window = (2 * line.len())
            .clamp(WINDOW_BYTES.0, WINDOW_BYTES.1)
            .next_power_of_two();
        let mut encoder = Encoder::new(to, LEVEL)?;
        encoder.include_checksum(true)?;
        encoder.window_log(window.ilog2())?;
        encoder.long_distance_matching(true)?;
        encoder.set_parameter(CParameter::HashLog(18))?;
        encoder.write_all(&line)?;
        Ok(Self {
            encoder,
            taken_bytes: first.len() as u64,
        })
    }

    pub fn add(&mut self, frame: &[u8]) -> io::Result<()> {
        self.taken_bytes += frame.len() as u64;
        zstd::stream::copy_decode(frame, &mut self.encoder)
    }

    pub fn finish(self) -> io::Result<File> {
        let file = self.encoder.finish()?;
        file.sync_data()?;
        Ok(file)
    }
}
