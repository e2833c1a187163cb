//! An explanation as one JSON object.

use serde_json::{Value, json};

use crate::analysis::findings::{self, Finding, Kind};
use crate::dump::episode::Episode;
use crate::dump::frames::Frames;
use crate::dump::step::{Path, Step, Stuck};
use crate::dump::who::{LISTED_PIDS, StepCulprit};
use crate::model::explanation::{self, Explanation};
use crate::render::findings::sentences;
use crate::render::report;

pub fn of(explanation: &Explanation) -> Value {
    let idle = explanation.idle.iter().map(|idle| {
        let Frames { frames, lines } = Frames::new(&idle.frames);
        json!({
            "ns": idle.ns, "frames": frames, "lines": lines, "reason": idle.verdict.name(),
            "pid": idle.group.processes.pids.first().map(|pid| pid.0), "comm": idle.group.comm, "threads": idle.group.threads,
        })
    });
    let collections = explanation.collections.iter().map(|(group, it)| {
        json!({
            "pid": group.processes.pids.first().map(|pid| pid.0), "comm": group.processes.comm,
            "ns": it.ns, "long": it.long, "max_ns": (it.long > 0).then_some(it.max_ns),
        })
    });
    let threads = |all: &[explanation::Stuck]| json!(Vec::from_iter(all.iter().map(Stuck::new)));
    json!({
        "interval_ns": explanation.length_ns,
        "episode_ns": explanation.episode_ns,
        "idle_ns": explanation.idle_ns,
        "unknown_ns": explanation.unknown_ns,
        "background_ns": explanation.background_ns,
        "episodes": episodes(explanation),
        "paths": Vec::from_iter(explanation.paths.iter().map(Path::new)),
        "slowest": Vec::from_iter(explanation.slowest.iter().map(Episode::new)),
        "idle": Value::from_iter(idle),
        "collections": Value::from_iter(collections),
        "stuck": threads(&explanation.stuck),
        "deadlocks": Value::from_iter(explanation.deadlocks.iter().map(|cycle| threads(cycle))),
        "findings": Value::from_iter(findings::of_explanation(explanation).iter().filter_map(finding)),
        "health": crate::dump::Health::new(&explanation.health),
    })
}

fn episodes(explanation: &Explanation) -> Value {
    let (lengths, served) = (explanation.lengths, explanation.served.as_ref());
    let untimed: u64 = served
        .iter()
        .flat_map(|it| &it.untimed)
        .map(|it| it.1)
        .sum();
    let is_timed = lengths.count > 0 || untimed == 0;
    let time = |ns: u64| is_timed.then_some(ns);
    json!({
        "basis": if served.is_some() { "requests" } else { "busy_periods" },
        "count": lengths.count, "p50_ns": time(lengths.p50_ns), "p99_ns": time(lengths.p99_ns), "max_ns": time(lengths.max_ns),
        "open": served.map_or(0, |it| it.open),
        "abandoned": served.map_or(0, |it| it.abandoned),
        "late_sends": served.map_or(0, |it| it.late_sends),
        "untimed": untimed,
        "addresses": served.map_or(&[][..], |it| &it.addresses),
    })
}

fn finding(finding: &Finding) -> Option<Value> {
    if let Some(exits) = report::exits(finding) {
        let (subject, (summary, evidence)) = (&finding.subject, sentences(finding));
        let mut all = json!({
            "kind": finding.kind.name(), "summary": summary, "evidence": evidence.join(" "),
            "pid": subject.pid().map(|pid| pid.0), "pids": Vec::from_iter(subject.pids.iter().map(|pid| pid.0)),
            "tid": null, "comm": subject.comm, "ns": finding.ns, "culprits": [], "steps": [],
        });
        all.as_object_mut()?.append(json!(exits).as_object_mut()?);
        return Some(all);
    }
    let path = finding.chain()?;
    let (victim, cause) = (&path.steps[0].group, path.cause());
    let shortage = cause
        .group
        .shortage
        .as_deref()
        .filter(|_| finding.kind == Kind::MemoryStall);
    let pids = Vec::from_iter(
        victim
            .processes
            .pids
            .iter()
            .take(LISTED_PIDS)
            .map(|pid| pid.0),
    );
    Some(json!({
        "kind": finding.kind.name(), "summary": sentences(finding).0,
        "pid": pids.first().filter(|_| pids.len() == 1), "pids": pids,
        "tid": victim.tid.map(|tid| tid.0), "comm": victim.processes.comm, "ns": finding.ns,
        "requests": finding.hang().map(|it| it.0), "oldest_ns": finding.hang().map(|it| it.1),
        "memory_shortage": shortage.map(crate::dump::Shortage::new),
        "culprits": Vec::from_iter(cause.culprits.iter().map(StepCulprit::new)),
        "steps": Vec::from_iter(path.steps.iter().map(|step| Step::new(step))),
    }))
}
