//! `tracer stat --list`: the events that open here.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;

use crate::cli::out::{Out, TableOrJson};
use crate::counter::survey;
use crate::render::stat;
use crate::sys::pfm::Pfm;
use crate::text::{json, units};

/// Lists the events that have `text` in a name. Those that don't open are summed up by reason.
pub fn run(text: &str, out: &Out<TableOrJson>) -> Result<()> {
    let format = out.format(false)?;
    let mut opening = Vec::new();
    let mut refused: BTreeMap<String, u64> = BTreeMap::new();
    for (known, failure) in survey(text)? {
        match failure {
            None => opening.push(known),
            Some(reason) => *refused.entry(reason.to_string()).or_default() += 1,
        }
    }
    anyhow::ensure!(
        !opening.is_empty() || !refused.is_empty(),
        "no event has {text:?} in its name"
    );

    let mut to = out.open(false)?;
    let mut bytes = Vec::new();
    match format {
        TableOrJson::Table => bytes = stat::table::names(&opening, to.screen()).into(),
        TableOrJson::Json => opening
            .iter()
            .try_for_each(|known| json::write_line(&mut bytes, known))?,
    }
    to.write_all(&bytes)?;
    for (reason, count) in refused {
        crate::text::say(format_args!(
            "{} left out: {reason}",
            units::counted(count, "event")
        ));
    }
    if Pfm::lock().is_none() {
        crate::text::say("Install libpfm4 for this processor's own names.");
    }
    Ok(())
}
