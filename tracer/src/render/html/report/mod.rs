//! A report as one page. Its findings and totals are plain markup. Its script adds the rest, from [`payload`].

mod directory;
mod episodes;
mod gzip;
mod payload;
mod rows;
mod series;
mod services;
mod sources;
mod stacks;
mod still;

use anyhow::{Result, bail};
use maud::html;

pub use self::sources::Sources;
use super::{MAX_BYTES, Text, key_to_states, page};
use crate::analysis::{History, Member};
use crate::render::process_group::listed;
use crate::text::units::{counted, duration};

/// They share one scope, and each uses only those before it.
const SCRIPTS: [&str; 12] = [
    include_str!("units.js"),
    include_str!("dom.js"),
    include_str!("recording.js"),
    include_str!("choice.js"),
    include_str!("chart.js"),
    include_str!("charts.js"),
    include_str!("latency.js"),
    include_str!("flames.js"),
    include_str!("table.js"),
    include_str!("blame.js"),
    include_str!("episodes.js"),
    include_str!("main.js"),
];
const NAMED_HOSTS: usize = 3;

pub fn render(sources: &Sources, mut history: History) -> Result<String> {
    let others = history.hosts.len().saturating_sub(NAMED_HOSTS) as u64;
    let hosts = history
        .hosts
        .keys()
        .take(NAMED_HOSTS)
        .map(ToString::to_string);
    let hosts = listed(hosts.chain((others > 0).then(|| counted(others, "other host"))));
    let title = format!("tracer report: {hosts}");
    let (head, findings, totals) = (
        still::head(sources, &history),
        still::findings(sources.verdict),
        still::totals(sources),
    );
    let services = still::services(sources);
    let episodes = episodes::of(sources.summary.total.slow.as_deref())?;
    loop {
        if let Some(packed) = payload::packed(sources, &history, &episodes)? {
            let body = html! {
                (head)
                nav #choice aria-label="What is chosen" {}
                (findings)
                @for part in ["latency", "charts", "hosts", "rows", "blame", "episodes", "flames"] { section id=(part) {} }
                (services)
                (totals)
                h2 { "How to read it" }
                (key_to_states())
                @for note in merges(&history).chain(episodes.note()) { p.merged { (Text(&note)) } }
                script #recording type="application/gzip" { (packed) }
            };
            let page = page(&title, include_str!("report.css"), &body, &SCRIPTS);
            if page.len() < MAX_BYTES {
                return Ok(page);
            }
        }
        if !history.shrink() {
            bail!(
                "{} are too many for one page: report fewer at a time",
                counted(history.hosts.len() as u64, "host")
            );
        }
    }
}

/// What the page shows less finely than the recording has it.
fn merges(history: &History) -> impl Iterator<Item = String> {
    let covers = || history.hosts.values().flat_map(|host| host.covers.iter());
    let count = |is_of: fn(&Member) -> bool| -> u64 {
        let tracks = (history.hosts.values()).flat_map(|host| &host.tracks.by_member);
        let merged = tracks
            .filter(|(member, track)| is_of(member) && (track.count > 1 || track.id.is_none()));
        merged.map(|(_, track)| track.count).sum()
    };
    let (intervals, length_ns) = covers()
        .map(|(_, cover)| (cover.intervals, cover.length_ns))
        .max()
        .unwrap_or_default();
    let folded = count(|member| matches!(member, Member::Fold(..)));
    let rows = count(|member| *member == Member::Others);
    let threads = count(|member| matches!(member, Member::OtherThreads(_)));
    let notes = [
        (intervals > 1).then(|| {
            format!("A bar in the charts sums up to {intervals} intervals, or {}. For a finer page, give --since and --until.", duration(length_ns))
        }),
        (folded > 0).then(|| format!("{} that lived under a second are summed by name and by who started them.", counted(folded, "process"))),
        (rows > 0).then(|| format!("The {rows} least active rows are summed as “others”. To see one of them, give -p or --comm.")),
        (threads > 0).then(|| format!("The {threads} least active threads are summed as their processes' “other threads”.")),
    ];
    notes
        .into_iter()
        .flatten()
        .map(|note| format!("{note} The totals are intact."))
}
