//! The command to run after a finding.

use jiff::SignedDuration;

use crate::analysis::findings::{Evidence, Finding, Kind};
use crate::model::{By, Selection};
use crate::render::process_group::flag;

/// How `report` was run.
#[derive(Default)]
pub struct Invocation {
    /// The input, as a shell would take it.
    pub files: String,
    /// A perf.data file is one interval, so it has no timeline and can't be cut by time.
    pub is_perf: bool,
    pub is_timeline: bool,
}

/// It reads the finding's own time from the recording, in another view than the one just given.
pub fn on_recording(finding: &Finding, invocation: &Invocation, selection: &Selection) -> String {
    // An interval is in a window by its end, which is stored to the millisecond.
    let window = finding
        .span
        .filter(|_| !invocation.is_perf)
        .map(|(from, to)| {
            // Without some baseline before it, a report could no longer tell the victim from the culprit.
            let baseline = match finding.kind {
                Kind::CpuContention | Kind::IoStall => {
                    to.duration_since(from).min(SignedDuration::from_mins(1))
                }
                _ => SignedDuration::ZERO,
            };
            let since = from
                .checked_add(SignedDuration::from_millis(2) - baseline)
                .unwrap_or(from);
            format!(" --since {since:.3} --until {to:.3}")
        });
    let subject = &finding.subject;
    // An episode is stored at the end of its interval, and that is not known here.
    if finding.chain().is_some() {
        let list = if finding.kind == Kind::Deadlock {
            "deadlocks"
        } else {
            "slow"
        };
        return format!(
            "tracer report {} {} --format json | jq .{list}",
            invocation.files,
            flag(subject)
        );
    }
    let by = if subject.is_cgroup() {
        By::Cgroup
    } else {
        By::Comm
    };
    let target = flag(subject);
    let view = match (finding.kind, subject.pid()) {
        (Kind::ProcessStorm | Kind::Burst, Some(pid)) if selection.tree != Some(pid) => {
            format!("--tree {pid} --by comm")
        }
        (Kind::ProcessStorm | Kind::Burst, _)
            if selection.by != Some(by) || subject.pids.is_empty() && !invocation.is_timeline =>
        {
            format!("--by {}", by.word())
        }
        _ if invocation.is_perf && !selection.threads => format!("{target} -L"),
        _ if !invocation.is_perf && !invocation.is_timeline => format!("{target} --timeline"),
        _ => "--sort run".into(),
    };
    format!(
        "tracer report {}{} {view}",
        invocation.files,
        window.unwrap_or_default()
    )
}

/// It gets what the recording lacks: the culprit, the stack or the chain of waits.
pub fn on_machine(finding: &Finding) -> Option<String> {
    let target = flag(&finding.subject);
    let command = match (&finding.evidence, finding.subject.pid()) {
        (Evidence::Contention(contention), _) if contention.holders.is_none() => {
            format!("sudo tracer run --blame {target} -d 10")
        }
        (Evidence::LongWait(stuck), Some(pid)) => {
            let tid = stuck.tid.map_or("*".into(), |tid| tid.to_string());
            format!("sudo tail -n 50 /proc/{pid}/task/{tid}/stack")
        }
        _ => match finding.kind {
            Kind::Burst => format!("sudo tracer profile {target} -d 10"),
            Kind::CpuContention | Kind::QuotaThrottling | Kind::Steal | Kind::ProcessStorm => {
                return None;
            }
            _ => format!("sudo tracer why {target}"),
        },
    };
    finding.is_ongoing.then_some(command)
}
