//! What `why` found, as sentences and a tree, or as JSON.

pub mod answer;
pub mod branches;
mod disks;

mod json;
pub mod network;
mod table;
pub mod tree;
pub mod words;

pub use self::json::of as json;
pub use self::table::render as table;
use crate::model::explanation::Explanation;
use crate::text::units::{counted, duration};

/// What the reader should know of what the explanation lacks.
pub fn warnings(explanation: &Explanation) -> Vec<String> {
    let (lost, unknown_ns) = (explanation.health.lost, explanation.unknown_ns);
    let stacks = lost.stacks + lost.call_sites;
    let is_idle = explanation.episode_ns < explanation.length_ns / 100;
    let losses = [
        (explanation.parent.filter(|_| is_idle)).map(|pid| {
            format!("process {pid} did next to nothing. If it leaves the work to its children, use --tree {pid}")
        }),
        (unknown_ns > (explanation.episode_ns + explanation.idle_ns) / 20).then(|| {
            format!(
                "lost events hid {} of the selected threads' time, which is in no episode",
                duration(unknown_ns)
            )
        }),
        (stacks > 0).then(|| {
            format!(
                "there was no room for {} of stacks and disks, so some steps may lack frames or culprits: select fewer threads",
                counted(stacks, "record")
            )
        }),
        (lost.threads > 0).then(|| {
            let threads = counted(lost.threads, "thread");
            format!("there was no room for {threads}, so they have no names: raise --max-threads")
        }),
    ];
    let lacks = explanation.health.unavailable.values().cloned();
    let unmatched = (explanation.unmatched.iter())
        .map(|it| format!("no wait has a frame that matches `{it}`, so that flag did nothing"));
    losses
        .into_iter()
        .flatten()
        .chain(unmatched)
        .chain(lacks)
        .collect()
}
