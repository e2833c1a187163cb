//! Writes a report as JSON.

use std::io::{BufWriter, Write};

use anyhow::Result;

use super::findings::{RenderedFinding, Verdict};
use crate::analysis::findings::Evidence;
use crate::analysis::{self};
use crate::dump::report::{Conclusions, Culprit, Exits, Finding, Input, Processes};
use crate::dump::step::Step;
use crate::dump::{Dump, Family, PodNames, Quota, Shortage};
use crate::model::{Interval, ProcessGroup, Selection};
use crate::text::json;

impl<'a> Finding<'a> {
    fn new(incident: usize, rendered: &'a RenderedFinding) -> Self {
        let finding = &rendered.finding;

        let steps = finding.chain().into_iter().flat_map(|path| &path.steps);
        let culprit = |(group, ns): &'a (ProcessGroup, u64)| Culprit {
            processes: Processes::new(group),
            ns: *ns,
        };
        let throttling = match &finding.evidence {
            Evidence::Throttling(throttling) => Some(throttling),
            _ => None,
        };
        let shortage = match &finding.evidence {
            Evidence::MemoryStall(stall) => stall.shortage.as_deref(),
            _ => None,
        };
        let limited = shortage.and_then(|shortage| Some(&*shortage.limit.as_ref()?.cgroup));
        Self {
            kind: finding.kind.name(),
            incident,
            summary: &rendered.summary,
            evidence: rendered.evidence.join(" "),
            next: &rendered.next,
            next_live: rendered.next_live.as_deref(),
            host: &rendered.host,
            from: finding.span.map(|span| format!("{:.3}", span.0)),
            to: finding.span.map(|span| format!("{:.3}", span.1)),
            subject: Processes::new(&finding.subject),
            tid: match &finding.evidence {
                Evidence::LongWait(stuck) => stuck.tid.map(|tid| tid.0),
                _ => None,
            },
            cgroup: throttling
                .and_then(|throttling| throttling.cgroup.as_deref())
                .or(limited),
            memory_shortage: shortage.map(Shortage::new),
            quota: throttling.and_then(|throttling| throttling.quota.as_deref().map(Quota::new)),
            ns: finding.ns,
            culprits: rendered.culprits.iter().map(culprit).collect(),
            is_guess: rendered.is_guess,
            steps: steps.map(|step| Step::new(step)).collect(),
            requests: finding.hang().map(|it| it.0),
            oldest_ns: finding.hang().map(|it| it.1),
            address: match &finding.evidence {
                Evidence::Latency(latency) => Some(&latency.address),
                _ => None,
            },
            exits: exits(finding),
            hottest_function: finding.code.as_ref().map(|it| &*it.function),
            times: match &finding.evidence {
                Evidence::Slow(slow) => (slow.episodes.iter())
                    .filter_map(|episode| Some(format!("{:.6}", episode.time?)))
                    .collect(),
                _ => Vec::new(),
            },
        }
    }
}

pub fn exits(finding: &analysis::findings::Finding) -> Option<Exits> {
    match &finding.evidence {
        Evidence::Exits(it) => Some(Exits::new(it.count, &it.last)),
        _ => None,
    }
}

impl<'a> Processes<'a> {
    fn new(group: &'a ProcessGroup) -> Self {
        Self {
            pid: group.pid().map(|pid| pid.0),
            comm: &group.comm,
            names: PodNames::of(group.cgroup.as_ref()),
            pids: group.pids.iter().map(|pid| pid.0).collect(),
            family: group.family.as_ref().map(Family::new),
        }
    }
}

pub fn write_report(
    to: impl Write,
    mut total: Interval,
    selection: &Selection,
    verdict: &Verdict,
) -> Result<()> {
    let groups = analysis::arrange(&mut total, selection);
    (total.sockets_mut()).for_each(|it| *it = analysis::by_listener(it));
    let mut dump = Dump::new(&total, groups.as_deref(), selection);
    dump.add_percentiles(&total);
    dump.conclusions = Some(Conclusions {
        findings: (1..)
            .zip(&verdict.incidents)
            .flat_map(|(number, findings)| {
                findings.iter().map(move |one| Finding::new(number, one))
            })
            .collect(),
        input: Input::new(verdict.stats),
    });
    let mut to = BufWriter::new(to);
    json::write_line(&mut to, &dump)?;
    Ok(to.flush()?)
}
