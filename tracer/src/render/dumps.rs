//! Writes intervals as dumps.

use std::io::Write;

use anyhow::Result;

use crate::analysis;
use crate::dump::Dump;
use crate::model::{Interval, Selection};
use crate::sink::Output;
use crate::text::json;

/// Turns intervals into lines, in one buffer.
pub struct Encoder {
    selection: Selection,
    line: Vec<u8>,
}

impl Encoder {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            line: Vec::new(),
        }
    }

    pub fn line(&mut self, mut interval: Interval) -> Result<&[u8]> {
        let groups = analysis::arrange(&mut interval, &self.selection);
        let dump = Dump::new(&interval, groups.as_deref(), &self.selection);
        self.line.clear();
        json::write_line(&mut self.line, &dump)?;
        Ok(&self.line)
    }
}

pub struct Dumps<W>(W, Encoder);

impl<W: Write> Dumps<W> {
    pub fn new(to: W, selection: Selection) -> Self {
        Self(to, Encoder::new(selection))
    }
}

impl<W: Write + Send + 'static> Output for Dumps<W> {
    fn write(&mut self, interval: Interval) -> Result<()> {
        Ok(self.0.write_all(self.1.line(interval)?)?)
    }
}
