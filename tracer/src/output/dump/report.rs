//! What a report has that a dump doesn't.

use std::io::{BufWriter, Write};

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;

use super::Dump;
use crate::analysis::{self, findings::Kind};
use crate::model::{Interval, Selection};
use crate::output::findings::{Told, Verdict};
use crate::output::json;
use crate::source::stored;

#[derive(Serialize, JsonSchema)]
pub struct Conclusions<'a> {
    /// What went wrong, the costliest first. Only in a report.
    findings: Vec<Finding<'a>>,
    /// What the report was made of. Only in a report.
    input: Input<'a>,
}

#[derive(Serialize, JsonSchema)]
struct Finding<'a> {
    /// cpu_contention, quota_throttling, io_stall, blocking, stuck_thread, process_storm or burst.
    kind: &'a str,
    summary: &'a str,
    evidence: &'a str,
    /// The command to run next.
    next: &'a str,
    host: &'a str,
    from: Option<String>,
    to: Option<String>,
    /// The victim, a storm's parent, or a burst's busiest program. Null for several processes of one name.
    pid: Option<u32>,
    tid: Option<u32>,
    comm: &'a str,
    /// The cgroup that was throttled.
    cgroup: Option<&'a str>,
    /// The time lost. In a storm or a burst, the time spent running or held up.
    ns: u64,
    /// In a contention, who held the CPU. Without `--blame`, who ran meanwhile.
    culprits: Vec<Culprit>,
}

#[derive(Serialize, JsonSchema)]
struct Culprit {
    pid: Option<u32>,
    comm: String,
    ns: u64,
}

#[derive(Serialize, JsonSchema)]
struct Input<'a> {
    intervals: u64,
    /// Intervals that came again, and were not counted again.
    duplicates: u64,
    /// Lines that were skipped.
    damaged: u64,
    /// Times that no dump covers.
    gaps: Vec<Seam<'a>>,
    /// Times that two runs cover.
    overlaps: Vec<Seam<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Seam<'a> {
    host: &'a str,
    from: String,
    to: String,
}

impl<'a> Finding<'a> {
    fn new(told: &'a Told) -> Self {
        let finding = told.finding;
        let culprits = finding
            .culprits()
            .into_iter()
            .filter(|_| finding.kind == Kind::Contention);
        Self {
            kind: finding.kind.word(),
            summary: &told.summary,
            evidence: &told.evidence,
            next: &told.command,
            host: &finding.host,
            from: finding.span.map(|span| format!("{:.3}", span.0)),
            to: finding.span.map(|span| format!("{:.3}", span.1)),
            pid: finding.subject.pid.map(|pid| pid.0),
            tid: finding.tid.map(|tid| tid.0),
            comm: &finding.subject.comm,
            cgroup: finding.cgroup.as_deref(),
            ns: finding.ns,
            culprits: (culprits.take(3))
                .map(|(party, ns)| Culprit {
                    pid: party.pid.map(|pid| pid.0),
                    comm: party.comm.to_string(),
                    ns,
                })
                .collect(),
        }
    }
}

fn seams(seams: &[stored::Seam]) -> Vec<Seam<'_>> {
    let stored = seams.iter().map(|seam| Seam {
        host: &seam.host,
        from: format!("{:.3}", seam.from),
        to: format!("{:.3}", seam.to),
    });
    stored.collect()
}

pub fn write_report(
    to: impl Write,
    mut total: Interval,
    selection: &Selection,
    verdict: &Verdict,
) -> Result<()> {
    let groups = analysis::arrange(&mut total, selection);
    let mut dump = Dump::new(&total, groups.as_deref(), selection);
    let account = verdict.account;
    dump.conclusions = Some(Conclusions {
        findings: verdict.findings.iter().map(Finding::new).collect(),
        input: Input {
            intervals: account.intervals,
            duplicates: account.duplicates,
            damaged: account.damaged,
            gaps: seams(&account.gaps),
            overlaps: seams(&account.overlaps),
        },
    });
    let mut to = BufWriter::new(to);
    json::write_line(&mut to, &dump)?;
    Ok(to.flush()?)
}
