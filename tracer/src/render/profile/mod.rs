//! A sleep profile's outputs.

pub mod flame_graph;
pub mod json;
pub mod pprof;
pub mod table;

use crate::model::{Profile, Stack};
use crate::text::inert;

/// One line for each path, with its microseconds.
pub fn folded(profile: &Profile) -> String {
    let line = |(spans, stacks): (crate::model::Spans, Vec<&Stack>)| {
        let frames: Vec<_> = stacks[0]
            .path()
            .iter()
            .map(|frame| inert(frame).replace(';', ":"))
            .collect();
        format!("{} {}\n", frames.join(";"), (spans.ns + 500) / 1000)
    };
    profile.merged(Stack::path).into_iter().map(line).collect()
}
