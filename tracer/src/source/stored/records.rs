//! Cuts a file into records: a dump on one line, or over many as jq indents it.

use std::fmt;

use anyhow::{Result, ensure};

use crate::input::Input;

/// Room for some 400,000 rows.
const MAX_RECORD_BYTES: usize = 256 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Where a record is, for a message.
#[derive(Clone, Copy)]
pub enum Place {
    Line(u64),
    Byte(u64),
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Line(line) => write!(out, "line {line}"),
            Self::Byte(offset) => write!(out, "the line at byte {offset}"),
        }
    }
}

pub struct Records {
    pub input: Input,
    /// The text of the record that [`Self::advance`] found.
    pub text: Vec<u8>,
    /// Where that record starts.
    pub offset: u64,
    /// Lines read so far, and the one on which the record starts. Unknown after a seek.
    lines: Option<(u64, u64)>,
    /// The first line of the next record with its offset, if it had to be read to end this one.
    held: Option<(Vec<u8>, u64)>,
}

impl Records {
    pub fn new(input: Input) -> Self {
        Self {
            input,
            text: Vec::new(),
            offset: 0,
            lines: Some((0, 0)),
            held: None,
        }
    }

    pub fn seek(&mut self, offset: u64) -> Result<()> {
        self.lines = (offset == 0).then_some((0, 0));
        self.held = None;
        Ok(self.input.seek(offset)?)
    }

    pub fn place(&self) -> Place {
        (self.lines).map_or(Place::Byte(self.offset), |(_, line)| Place::Line(line))
    }

    /// Finds the next record, and returns whether there is one.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.offset = self.input.position();
            if let Some(held) = self.held.take() {
                (self.text, self.offset) = held;
            } else if !self.read_line()? {
                return Ok(false);
            }
            self.lines = self.lines.map(|(read, _)| (read, read));
            // `jq --slurp` puts brackets round the records.
            match bare(&self.text) {
                b"" | b"[" | b"]" => {}
                b"{" => return self.read_indented().map(|()| true),
                _ => return Ok(true),
            }
        }
    }

    /// Reads on to the brace that is indented as the first one is.
    fn read_indented(&mut self) -> Result<()> {
        let depth = indent(&self.text);
        loop {
            let (start, offset) = (self.text.len(), self.input.position());
            if !self.read_line()? {
                return Ok(());
            }
            let line = &self.text[start..];
            match bare(line).first().filter(|_| indent(line) <= depth) {
                Some(b'}') => return Ok(()),
                Some(b'{') => {
                    self.held = Some((self.text.split_off(start), offset));
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// Appends a line to the text, and returns whether there was one.
    fn read_line(&mut self) -> Result<bool> {
        let before = self.text.len();
        loop {
            let bytes = self.input.available()?;
            let newline = memchr::memchr(b'\n', bytes);
            let len = newline.map_or(bytes.len(), |at| at + 1);
            self.text.extend_from_slice(&bytes[..len]);
            self.input.consume(len);
            ensure!(
                self.text.len() <= MAX_RECORD_BYTES,
                "a dump is longer than the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            );
            if newline.is_some() || len == 0 {
                self.lines = self.lines.map(|(read, first)| (read + 1, first));
                return Ok(self.text.len() > before);
            }
        }
    }
}

/// Text without a byte-order mark, the space round it, or the comma that follows it in an array.
pub fn bare(text: &[u8]) -> &[u8] {
    let text = text
        .strip_prefix(BYTE_ORDER_MARK)
        .unwrap_or(text)
        .trim_ascii();
    text.strip_suffix(b",").unwrap_or(text)
}

fn indent(line: &[u8]) -> usize {
    line.iter()
        .take_while(|byte| matches!(byte, b' ' | b'\t'))
        .count()
}
