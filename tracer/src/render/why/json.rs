//! An explanation as one JSON object.

use serde_json::{Value, json};

use super::findings;
use crate::dump::episode::{Episode, LISTED_PIDS, Path, Step, StepCulprit, Stuck};
use crate::dump::frames::Frames;
use crate::model::explanation::{self, Explanation, Finding, FindingKind};

pub fn of(explanation: &Explanation) -> Value {
    let lengths = explanation.lengths;
    let idle = explanation.idle.iter().map(|idle| {
        let Frames { frames, lines } = Frames::new(&idle.frames);
        json!({
            "ns": idle.ns, "frames": frames, "lines": lines, "reason": idle.verdict.name(),
            "pid": idle.group.pids.first().map(|pid| pid.0), "comm": idle.group.comm, "threads": idle.group.threads,
        })
    });
    let threads = |all: &[explanation::Stuck]| json!(Vec::from_iter(all.iter().map(Stuck::new)));
    json!({
        "interval_ns": explanation.length_ns,
        "episode_ns": explanation.episode_ns,
        "idle_ns": explanation.idle_ns,
        "unknown_ns": explanation.unknown_ns,
        "background_ns": explanation.background_ns,
        "episodes": {"count": lengths.count, "p50_ns": lengths.p50_ns, "p99_ns": lengths.p99_ns, "max_ns": lengths.max_ns},
        "paths": Vec::from_iter(explanation.paths.iter().map(Path::new)),
        "slowest": Vec::from_iter(explanation.slowest.iter().map(Episode::new)),
        "idle": Value::from_iter(idle),
        "stuck": threads(&explanation.stuck),
        "deadlocks": Value::from_iter(explanation.deadlocks.iter().map(|cycle| threads(cycle))),
        "findings": Value::from_iter(explanation.findings.iter().map(|found| finding(found, explanation))),
        "health": crate::dump::Health::new(&explanation.health),
    })
}

fn finding(finding: &Finding, explanation: &Explanation) -> Value {
    let (victim, cause) = (&finding.path.steps[0].group, finding.path.cause());
    let shortage = cause
        .group
        .shortage
        .as_deref()
        .filter(|_| finding.kind == FindingKind::MemoryStall);
    let pids = Vec::from_iter(victim.pids.iter().take(LISTED_PIDS).map(|pid| pid.0));
    json!({
        "kind": findings::kind(finding), "summary": findings::summary(finding, explanation),
        "pid": pids.first().filter(|_| pids.len() == 1), "pids": pids,
        "tid": victim.tid.map(|tid| tid.0), "comm": victim.process_comm, "ns": finding.path.ns,
        "memory_shortage": shortage.map(crate::dump::Shortage::new),
        "culprits": Vec::from_iter(cause.culprits.iter().map(StepCulprit::new)),
        "steps": Vec::from_iter(finding.path.steps.iter().map(|step| Step::new(step))),
    })
}
