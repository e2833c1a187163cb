//! The slow episodes of a report, each with its chains as markup.

use anyhow::Result;

use super::gzip::gzip;
use crate::model::explanation::Episode;
use crate::model::slow::Slow;
use crate::render::html::{MAX_BYTES, chains};

const LEAST_SHARE: f64 = 0.01;

#[derive(Default)]
pub struct Episodes<'a> {
    /// The longest first.
    pub all: &'a [Episode],
    /// Those of the first few, or of all.
    pub chains: Vec<String>,
}

/// The chains take no more than about a quarter of a page.
pub fn of(slow: Option<&Slow>) -> Result<Episodes<'_>> {
    const MAX_MARKUP: usize = 2 * MAX_BYTES;
    let all = slow.map_or(&[][..], |slow| &slow.episodes);
    let mut bytes = 0;
    let chains = all
        .iter()
        .map(|episode| chains::tree(&episode.paths, false, LEAST_SHARE).into_string());
    let fits = |markup: &String| {
        bytes += markup.len();
        bytes < MAX_MARKUP
    };
    let mut chains: Vec<_> = chains.take_while(fits).collect();
    while gzip(chains.concat().as_bytes())?.len() > MAX_BYTES / 5 {
        chains.truncate(chains.len() / 2);
    }
    Ok(Episodes { all, chains })
}

impl Episodes<'_> {
    pub fn note(&self) -> Option<String> {
        (self.chains.len() < self.all.len()).then(|| {
            format!("Only the {} longest episodes have their chains. `report --format json` has all {}.", self.chains.len(), self.all.len())
        })
    }
}
