//! What a report's reader must know before trusting it.

use crate::analysis::{IdleParent, Report};
use crate::model::{InputStats, TimeRange, first_few};
use crate::render::process_group::named;
use crate::text::units::{between, counted, duration, local};

/// Gaps past this many are only counted.
const LISTED_SEAMS: usize = 3;
/// The entries of `health.unavailable` that say why a slow episode's frames may be missing.
const FRAME_LACKS: [&str; 4] = ["names", "stalled_frames", "unmapped_frames", "unwinding"];

fn listed(ranges: &[TimeRange], rest: &str) -> String {
    let mut longest: Vec<_> = ranges.iter().collect();
    longest.sort_by_key(|range| std::cmp::Reverse(range.ns()));
    let words = |it: &TimeRange| format!("{} on {}", between(it.from, it.to), it.host);
    first_few(longest.into_iter().map(words), LISTED_SEAMS, |_| {
        rest.into()
    })
    .join(", ")
}

fn seams(seams: &[TimeRange], noun: &str, meaning: &str) -> Option<String> {
    let sum = duration(seams.iter().map(TimeRange::ns).fold(0, u64::saturating_add));
    (!seams.is_empty()).then(|| {
        format!(
            "{} of {sum} in all, {meaning}: {}.",
            counted(seams.len() as u64, noun),
            listed(seams, "and shorter ones")
        )
    })
}

/// Such as `db1, db2, db3, and 5 other hosts`.
fn hosts(words: impl Iterator<Item = String>) -> String {
    let rest = |others| format!("and {}", counted(others, "other host"));
    first_few(words, LISTED_SEAMS, rest).join(", ")
}

pub fn caveats(report: &Report, stats: &InputStats) -> Vec<String> {
    let end = |span: &TimeRange| format!("{} on {}", local(span.to, "%F %T %Z"), span.host);
    let caveats = [
        (!stats.is_complete() && !stats.spans.is_empty()).then(|| {
            let spans = listed(&stats.spans, "and other hosts");
            format!("The dumps that were read run from {spans}.")
        }),
        seams(&stats.gaps, "gap", "with no dumps"),
        (!stats.ended.is_empty()).then(|| {
            let ends = hosts(stats.ended.iter().map(end));
            format!("There are no dumps after {ends}.")
        }),
        (!stats.absent.is_empty()).then(|| {
            let names = hosts(stats.absent.iter().map(ToString::to_string));
            format!("The window has no dumps at all of {names}.")
        }),
        seams(&stats.overlaps, "overlap", "where two runs both count"),
        (stats.damaged > 0)
            .then(|| format!("Skipped {}.", counted(stats.damaged, "damaged line"))),
        (stats.unbalanced > 0).then(|| {
            format!("In {} the states don't add up to the time alive: the dumps were changed or damaged.", counted(stats.unbalanced, "row"))
        }),
        (stats.duplicates > 0).then(|| {
            format!(
                "{} came twice, and counted once.",
                counted(stats.duplicates, "interval")
            )
        }),
        stats.top.map(|top| {
            format!("The dumps were written with --top {top}, so totals lack the other rows.")
        }),
        stats.lacks_idle.then(|| {
            "The dumps were written with --skip-idle, so sleep and alive times lack the intervals that a row slept through, and --tree can't follow a parent that only slept.".into()
        }),
        report.idle_parent.as_ref().map(idle_parent),
        report.has_folded.then(|| {
            "So many processes exited that they are summed by name, without their threads.".into()
        }),
    ];
    let lacks = FRAME_LACKS.iter().filter(|_| !report.incidents.is_empty());
    let lacks = lacks.filter_map(|&name| report.total.health.unavailable.get(name));
    let lacks = lacks.map(|reason| format!("Some stacks are not whole: {reason}."));
    caveats.into_iter().flatten().chain(lacks).collect()
}

pub fn idle_parent(parent: &IdleParent) -> String {
    let pid = parent.group.pid().unwrap_or_default();
    format!(
        "{} did little itself, but the processes under it were active for {}: use --tree {pid} to include them.",
        named(&parent.group),
        duration(parent.descendants_ns)
    )
}

pub fn lesser_findings(count: u64) -> Option<String> {
    (count > 0).then(|| {
        format!(
            "Left out: {}. Narrow the report with --since and --until, or with -p, to see more.",
            counted(count, "lesser finding")
        )
    })
}
