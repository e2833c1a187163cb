//! The command to run after a finding.

use jiff::{SignedDuration, Timestamp};

use crate::analysis::findings::{Evidence, Finding, Kind};
use crate::model::{By, Fate, Selection};
use crate::render::process_group::flag;

/// How `report` was run.
#[derive(Default)]
pub struct Invocation {
    /// The input, as a shell would take it.
    pub files: String,
    /// A perf.data file is one interval, so it has no timeline and can't be cut by time.
    pub is_perf: bool,
    pub is_timeline: bool,
    /// `profile` reads only one file or directory.
    pub has_one_input: bool,
}

/// It reads the finding's own time from the recording, in another view than the one just given.
pub fn on_recording(finding: &Finding, invocation: &Invocation, selection: &Selection) -> String {
    let window = finding
        .span
        .filter(|_| !invocation.is_perf)
        .map(|(from, to)| {
            // Without some baseline before it, a report could no longer tell the victim from the culprit.
            let baseline = match finding.kind {
                Kind::CpuContention | Kind::IoStall | Kind::Latency => {
                    to.duration_since(from).min(SignedDuration::from_mins(1))
                }
                _ => SignedDuration::ZERO,
            };
            window_flags((from, to), baseline)
        });
    let subject = &finding.subject;
    if let Some(code) = finding
        .code
        .as_ref()
        .filter(|_| finding.chain().is_none() && invocation.has_one_input)
    {
        let window = finding
            .span
            .map(|span| window_flags(span, SignedDuration::ZERO));
        return format!(
            "tracer profile -i {}{} {}",
            invocation.files,
            window.unwrap_or_default(),
            flag(&code.group)
        );
    }
    // An episode is stored at the end of its interval, and that is not known here.
    if finding.chain().is_some() {
        let since = finding
            .span
            .map(|span| format!(" --since {:.3}", span.0))
            .filter(|_| finding.kind == Kind::SlowEpisode);
        return format!(
            "tracer report {}{} {} --episodes",
            invocation.files,
            since.unwrap_or_default(),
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
        (Kind::Exit, _) if matches!(&finding.evidence, Evidence::Exits(it) if it.last.exit.fate == Fate::OomKill) => {
            "--sort rss".into()
        }
        (Kind::Exit, _) => target,
        _ if matches!(finding.evidence, Evidence::Latency(_)) && selection.is_everything() => {
            target
        }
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

/// An interval is in a window by its end, which is stored to the millisecond.
fn window_flags((from, to): (Timestamp, Timestamp), baseline: SignedDuration) -> String {
    let since = from
        .checked_add(SignedDuration::from_millis(2) - baseline)
        .unwrap_or(from);
    format!(" --since {since:.3} --until {to:.3}")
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
