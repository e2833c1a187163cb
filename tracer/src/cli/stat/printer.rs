//! Writes each interval of `tracer stat`, with its ledger.

use std::io::Write;

use anyhow::Result;

use crate::analysis::{self, Summary};
use crate::cli::out::TableOrJson;
use crate::counter::measurement::Measurement;
use crate::dump::Dump;
use crate::model::{By, Interval, Origin, Selection};
use crate::render::stat;
use crate::render::table::{self, Span};
use crate::sink::destination::Destination;
use crate::text::json;

pub struct Printer {
    pub to: Destination,
    pub format: TableOrJson,
    pub origin: Origin,
    pub selection: Selection,
}

impl Printer {
    /// `ledger` is the same interval's, or the reason why there is none.
    pub fn print(
        &mut self,
        sample: &Measurement,
        seq: u64,
        ledger: Result<Interval, String>,
    ) -> Result<()> {
        let bytes = match self.format {
            TableOrJson::Table => self.table(sample, ledger.ok()).into(),
            TableOrJson::Json => self.json(sample, seq, ledger)?,
        };
        Ok(self.to.write_all(&bytes)?)
    }

    fn table(&self, sample: &Measurement, ledger: Option<Interval>) -> String {
        let screen = self.to.screen();
        let mut text = format!("\n{}", stat::table::render(sample, screen));
        if let Some(interval) = ledger {
            let by =
                (self.selection.command && !self.selection.wants_threads()).then_some(By::Comm);
            let selection = Selection {
                by,
                ..self.selection.clone()
            };
            let summary = Summary::new(interval, &selection);
            text += &format!(
                "\n{}",
                table::render(&summary, &selection, Span::Interval, screen)
            );
        }
        text
    }

    fn json(
        &self,
        sample: &Measurement,
        seq: u64,
        mut ledger: Result<Interval, String>,
    ) -> Result<Vec<u8>> {
        if let Ok(interval) = &mut ledger {
            (interval.origin, interval.seq) = (self.origin.clone(), seq);
            analysis::arrange(interval, &self.selection);
        }
        let dump = ledger
            .as_ref()
            .map(|interval| Dump::new(interval, None, &self.selection));
        let line = stat::json::Line::new(sample, &self.origin, seq, dump.map_err(String::as_str));
        let mut bytes = Vec::new();
        json::write_line(&mut bytes, &line)?;
        Ok(bytes)
    }
}
