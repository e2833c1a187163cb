//! The sentence for each finding.

use std::sync::Arc;

use super::words;
use crate::model::explanation::{Explanation, Finding, FindingKind, Path, Step};
use crate::text::units::{duration, percent};

pub fn kind(finding: &Finding) -> &'static str {
    match finding.kind {
        FindingKind::Deadlock => "deadlock",
        FindingKind::Stuck => "stuck_thread",
        FindingKind::Tail(_) | FindingKind::Slow => "slow_episode",
        FindingKind::Contention => "cpu_contention",
        FindingKind::Throttling => "quota_throttling",
        FindingKind::MemoryStall => "memory_stall",
        FindingKind::IoStall => "io_stall",
        FindingKind::Blocking => "blocking",
    }
}

/// The first half of a tail's summary.
pub fn tail(finding: &Finding, longest_ns: u64, explanation: &Explanation) -> String {
    format!(
        "The slowest episodes of {} took up to {}, against a usual {}.",
        words::process(&finding.path.steps[0].group),
        duration(longest_ns),
        duration(explanation.lengths.p50_ns)
    )
}

pub fn summary(finding: &Finding, explanation: &Explanation) -> String {
    let path = &finding.path;
    let (first, cause) = (&path.steps[0], words::cause(path));
    let victim = words::process(&first.group);
    match finding.kind {
        FindingKind::Deadlock => words::deadlock(path.steps.iter().map(|step| &**step)),
        FindingKind::Stuck => {
            let alike = explanation
                .stuck
                .iter()
                .filter(|stuck| stuck.step.likeness() == first.likeness());
            let who = match alike.count() {
                0 | 1 => format!("{} has", words::thread(&first.group)),
                count => format!("{count} threads of {victim} have"),
            };
            let steps = vec![Arc::new(Step {
                end: None,
                ..Step::clone(first)
            })];
            let cause = words::cause(&Path { ns: path.ns, steps });
            format!("Stuck: {who} been {cause} for {}.", duration(path.ns))
        }
        FindingKind::Tail(ns) => format!("{} They were {cause}.", tail(finding, ns, explanation)),
        _ => format!(
            "{victim} spent {} of its episodes' time {cause}.",
            percent(path.ns as f64 / explanation.episode_ns.max(1) as f64)
        ),
    }
}
