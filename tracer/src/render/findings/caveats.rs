//! What a report's reader must know before trusting it.

use crate::analysis::{IdleParent, Report};
use crate::model::{InputStats, TimeRange};
use crate::render::party::named;
use crate::text::units::{between, counted, duration};

/// Gaps past this many are only counted.
const LISTED_SEAMS: usize = 3;

pub fn caveats(report: &Report, stats: &InputStats) -> Vec<String> {
    let seams = |seams: &[TimeRange], noun: &str, meaning: &str| {
        let length_ns =
            |seam: &TimeRange| seam.to.duration_since(seam.from).as_nanos().max(0) as u64;
        let mut longest: Vec<_> = seams.iter().collect();
        longest.sort_by_key(|seam| std::cmp::Reverse(length_ns(seam)));
        let listed = longest
            .into_iter()
            .take(LISTED_SEAMS)
            .map(|seam| format!("{} on {}", between(seam.from, seam.to), seam.host));
        let sum = duration(seams.iter().map(length_ns).fold(0, u64::saturating_add));
        let more = if seams.len() > LISTED_SEAMS {
            ", and shorter ones"
        } else {
            ""
        };
        (!seams.is_empty()).then(|| {
            format!(
                "{} of {sum} in all, {meaning}: {}{more}.",
                counted(seams.len() as u64, noun),
                listed.collect::<Vec<_>>().join(", ")
            )
        })
    };
    let caveats = [
        seams(&stats.gaps, "gap", "with no dumps"),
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
    caveats.into_iter().flatten().collect()
}

pub fn idle_parent(parent: &IdleParent) -> String {
    let pid = parent.party.pid().unwrap_or_default();
    format!(
        "{} did little itself, but the processes under it were active for {}: use --tree {pid} to include them.",
        named(&parent.party),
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
