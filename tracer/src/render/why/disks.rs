//! Who had each disk while the paths waited for it.

use std::collections::BTreeMap;

use super::words;
use crate::model::explanation::Path;
use crate::model::{Name, Threads};
use crate::render::process_group::listed;
use crate::text::grid::{Screen, Style};
use crate::text::units::{duration, percent};

const LISTED: usize = 4;
const MODEL: &str = "A disk works on many requests at once, so its shares are a model: each moment is divided among the requests in flight, by size.";

/// The time spent waiting for one disk, and each step's culprits.
type Waits<'a> = (u64, Vec<&'a (Threads, u64)>);

pub fn render(paths: &[Path], screen: Screen) -> String {
    let sentences = sentences(paths);
    let model = (!sentences.is_empty()).then(|| screen.wrap(MODEL, Style::Dim));
    sentences
        .iter()
        .map(|sentence| screen.wrap(sentence, Style::Plain))
        .chain(model)
        .collect()
}

/// A sentence for each disk on which others took a twentieth of all the time.
fn sentences(paths: &[Path]) -> Vec<String> {
    let mut disks: BTreeMap<&Name, Waits> = BTreeMap::new();
    for path in paths {
        if let Some(device) = path.cause().device() {
            let (ns, culprits) = disks.entry(device).or_default();
            *ns += path.ns;
            culprits.extend(&path.cause().culprits);
        }
    }
    let least_ns = paths.iter().map(|path| path.ns).sum::<u64>() / 20;
    let sentence = |(device, (ns, culprits)): (&Name, Waits)| {
        let families = words::families(culprits);
        let shown = families
            .iter()
            .take(LISTED)
            .filter(|family| family.1 > ns / 100);
        let shown_ns: u64 = shown.clone().map(|family| family.1).sum();
        let share = |part_ns: u64| percent(part_ns as f64 / ns as f64);
        let shares: Vec<_> = shown
            .map(|(group, ns)| format!("{} behind {}", share(*ns), words::process(group)))
            .collect();
        (shown_ns > least_ns).then(|| {
            format!(
                "Of {} spent waiting for {device}: {}. The rest went on its own requests, the journal's and lesser ones.",
                duration(ns),
                listed(shares)
            )
        })
    };
    disks.into_iter().filter_map(sentence).collect()
}
