//! Undoes `perf record -z`.

use std::io::{self, Read};

use zstd::stream::raw::{Decoder, Operation};

/// The one zstd stream that `perf record -z` spreads over its compressed records.
pub(super) struct Inflater {
    decoder: Decoder<'static>,
    input: Vec<u8>,
    used: usize,
}

impl Inflater {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            decoder: Decoder::new()?,
            input: Vec::new(),
            used: 0,
        })
    }

    pub fn feed(&mut self, compressed: &[u8]) {
        self.input.drain(..self.used);
        self.input.extend_from_slice(compressed);
        self.used = 0;
    }
}

impl Read for Inflater {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let status = self.decoder.run_on_buffers(&self.input[self.used..], out)?;
            self.used += status.bytes_read;
            if status.bytes_written > 0 || status.bytes_read == 0 {
                return Ok(status.bytes_written);
            }
        }
    }
}
