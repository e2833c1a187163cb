//! An explanation as one JSON object.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::findings;
use crate::model::explanation::{
    End, Episode, Explanation, Finding, FindingKind, On, OnKind, Party, Path, Step, Stuck,
};

const LISTED_PIDS: usize = 32;

pub fn of(explanation: &Explanation) -> Value {
    let lengths = explanation.lengths;
    let slowest = explanation.slowest.iter().map(|episode| {
        json!({
            "time": time_of(episode, explanation).map(|time| format!("{time:.6}")),
            "offset_ns": episode.start_ns - explanation.start_ns,
            "pid": pid(&episode.party), "tid": episode.party.tid.map(|tid| tid.0), "comm": episode.party.comm,
            "ns": episode.ns, "cut": episode.is_cut, "usual_ns": episode.usual_ns, "paths": paths(&episode.paths),
        })
    });
    let idle = explanation.idle.iter().map(|idle| {
        json!({
            "ns": idle.ns, "frames": idle.frames,
            "pid": pid(&idle.party), "comm": idle.party.comm, "threads": idle.party.threads,
        })
    });
    let threads = |all: &[Stuck]| Value::from_iter(all.iter().map(stuck));
    json!({
        "interval_ns": explanation.length_ns,
        "episode_ns": explanation.episode_ns,
        "idle_ns": explanation.idle_ns,
        "unknown_ns": explanation.unknown_ns,
        "background_ns": explanation.background_ns,
        "episodes": {"count": lengths.count, "p50_ns": lengths.p50_ns, "p99_ns": lengths.p99_ns, "max_ns": lengths.max_ns},
        "paths": paths(&explanation.paths),
        "slowest": Value::from_iter(slowest),
        "idle": Value::from_iter(idle),
        "stuck": threads(&explanation.stuck),
        "deadlocks": Value::from_iter(explanation.deadlocks.iter().map(|cycle| threads(cycle))),
        "findings": Value::from_iter(explanation.findings.iter().map(|found| finding(found, explanation))),
        "health": crate::dump::Health::new(&explanation.health),
    })
}

/// When an episode began.
pub fn time_of(episode: &Episode, explanation: &Explanation) -> Option<Timestamp> {
    Timestamp::from_nanosecond(explanation.wall_clock_offset_ns? + i128::from(episode.start_ns))
        .ok()
}

/// Of several processes, the one with the most time.
fn pid(party: &Party) -> Option<u32> {
    party.pids.first().map(|pid| pid.0)
}

fn pids(party: &Party) -> Value {
    party
        .pids
        .iter()
        .take(LISTED_PIDS)
        .map(|pid| pid.0)
        .collect()
}

fn paths(paths: &[Path]) -> Value {
    let path = |path: &Path| json!({"ns": path.ns, "steps": Value::from_iter(path.steps.iter().map(|it| step(it)))});
    paths.iter().map(path).collect()
}

fn culprits(step: &Step) -> Value {
    let culprit = |(party, ns): &(Party, u64)| json!({"pid": pid(party), "pids": pids(party), "comm": party.process_comm, "cgroup": party.cgroup, "ns": ns});
    step.culprits.iter().map(culprit).collect()
}

fn step(step: &Step) -> Value {
    let party = &step.party;
    json!({
        "pid": pid(party), "pids": pids(party), "tid": party.tid.map(|tid| tid.0),
        "comm": party.comm, "cgroup": party.cgroup, "state": step.state.word(), "frames": step.frames,
        "on": step.on.as_ref().map(on),
        "culprits": culprits(step), "culprits_modelled": step.device().is_some(), "end": step.end.map(end),
    })
}

fn on(on: &On) -> Value {
    let mut value = json!({"kind": kind(on.kind), "name": on.name});
    if let Some(device) = &on.device {
        value["device"] = json!(device);
    }
    value
}

fn stuck(stuck: &Stuck) -> Value {
    let mut value = step(&stuck.step);
    value["ns"] = stuck.ns.into();
    value["owner"] = json!(stuck.owner.as_ref().map(|owner| {
        json!({"pid": pid(owner), "tid": owner.tid.map(|tid| tid.0), "comm": owner.comm})
    }));
    value
}

fn finding(finding: &Finding, explanation: &Explanation) -> Value {
    let (victim, cause) = (&finding.path.steps[0].party, finding.path.cause());
    let shortage = cause
        .party
        .shortage
        .as_deref()
        .filter(|_| finding.kind == FindingKind::MemoryStall);
    json!({
        "kind": findings::kind(finding), "summary": findings::summary(finding, explanation),
        "pid": pid(victim).filter(|_| victim.pids.len() == 1), "pids": pids(victim),
        "tid": victim.tid.map(|tid| tid.0), "comm": victim.process_comm, "ns": finding.path.ns,
        "memory_shortage": shortage.map(crate::dump::Shortage::new),
        "culprits": culprits(cause), "steps": Value::from_iter(finding.path.steps.iter().map(|it| step(it))),
    })
}

fn kind(kind: OnKind) -> &'static str {
    match kind {
        OnKind::Socket => "socket",
        OnKind::File => "file",
        OnKind::Pipe => "pipe",
        OnKind::Lock => "lock",
        OnKind::Timer => "timer",
        OnKind::Child => "child",
        OnKind::Cpu => "cpu",
        OnKind::Quota => "quota",
        OnKind::Memory => "memory",
        OnKind::Other => "other",
    }
}

fn end(end: End) -> &'static str {
    match end {
        End::StillWaiting => "still_waiting",
        End::TimedOut => "timed_out",
        End::Deadlock => "deadlock",
        End::Network => "network",
        End::Interrupt => "interrupt",
        End::KernelThread => "kernel_thread",
        End::Outside => "outside_namespace",
        End::Missed => "lost_events",
        End::Forgotten => "forgotten",
        End::TooDeep => "too_deep",
        End::TooMany => "too_many_paths",
    }
}
