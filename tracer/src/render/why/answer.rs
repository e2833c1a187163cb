//! The sentences that an explanation begins with.

use super::words;
use crate::analysis::findings::{self, Evidence};
use crate::model::Health;
use crate::model::explanation::{End, Explanation, Path, causes};
use crate::render::findings::{self as wording, slow};
use crate::render::process_group::{listed, named};
use crate::text::grid::Style;
use crate::text::units::{counted, duration, percent};

const LISTED_SUBJECTS: usize = 3;

pub fn subjects(explanation: &Explanation) -> String {
    let others = explanation.subjects.len().saturating_sub(LISTED_SUBJECTS) as u64;
    let names = explanation
        .subjects
        .iter()
        .take(LISTED_SUBJECTS)
        .map(words::process);
    listed(names.chain((others > 0).then(|| counted(others, "other program"))))
}

pub fn sentences(explanation: &Explanation) -> Vec<(String, Style)> {
    if explanation.subjects.is_empty() {
        let none = "No thread was selected: `tracer top` shows what is running.";
        return vec![(none.into(), Style::Plain)];
    }
    let Explanation {
        subjects, lengths, ..
    } = explanation;
    let who = self::subjects(explanation);
    let (time, window) = (
        duration(explanation.episode_ns),
        duration(explanation.length_ns),
    );
    let mut sentences = vec![(
        match lengths.count {
            0 => format!("{who} had no work in {window}: every thread was idle."),
            1 => format!("In {window}, {who} spent {time} in 1 episode of work."),
            count => format!(
                "In {window}, {who} spent {time} in {count} episodes of work: half under {}, the slowest {}.",
                duration(lengths.p50_ns),
                duration(lengths.max_ns)
            ),
        },
        Style::Bold,
    )];
    let findings = &findings::of_explanation(explanation);
    // A finding may have said it already.
    let main = causes(&explanation.paths)
        .into_iter()
        .next()
        .filter(|main| {
            let has_not_ended = matches!(main.cause().end, Some(End::Deadlock | End::StillWaiting));
            findings.iter().all(|finding| {
                !matches!(finding.evidence, Evidence::Share { .. }) && !has_not_ended
            })
        });
    if let Some(main) = &main {
        let share = main.ns as f64 / explanation.episode_ns as f64;
        let part = if share > 0.5 {
            "Most of it"
        } else {
            "The largest part"
        };
        let mut cause = words::cause(main);
        if subjects.len() > 1 {
            cause = format!("by {} {cause}", words::process(&main.steps[0].group));
        }
        sentences.push((
            format!("{part}, {}, was spent {cause}.", percent(share)),
            Style::Plain,
        ));
    }
    for finding in findings {
        let is_main = |path: &Path| {
            main.as_ref()
                .is_some_and(|main| main.cause().likeness() == path.cause().likeness())
        };
        let (summary, _) = wording::sentences(finding);
        let sentence = match &finding.evidence {
            Evidence::Slow(tail) if is_main(&tail.path) => {
                let headline = slow::headline(&named(&finding.subject), tail);
                format!("Alarm: {headline} That was their cause too.")
            }
            Evidence::Deadlock { .. } | Evidence::Stuck { .. } => summary,
            _ => format!("Alarm: {summary}"),
        };
        sentences.push((sentence, Style::Warning));
    }
    if findings.is_empty() && (explanation.health.unavailable).contains_key(Health::CAPTURE) {
        let doubt = "The capture is cut short, so the lack of an alarm is no all-clear.";
        sentences.push((doubt.into(), Style::Warning));
    } else if findings.is_empty() && explanation.stuck.is_empty() && lengths.count > 0 {
        let all_clear = "No alarm: no thread was seen to be stuck, no episode stands out, and no lock, CPU, disk or want of memory held much of the work up.";
        sentences.push((all_clear.into(), Style::Plain));
    }
    sentences
}
