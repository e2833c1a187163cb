//! Sentences under a table, that say who took the time of the rows in it.

use std::cmp::Reverse;

use super::lines::Line;
use crate::model::{Cause, Field, Reason, SLEEP_KINDS, Shares};
use crate::output::grid::{Screen, Style};
use crate::output::units::duration;

const SENTENCES: usize = 5;
const CAUSES: usize = 3;

pub fn render(lines: &[Line], length_ns: u64, screen: Screen) -> String {
    let blamed = lines.iter().filter(|line| !line.is_rest);
    let blamed = blamed.filter_map(|line| Some((line, line.figures.blame.as_deref()?)));
    let mut waits: Vec<_> = blamed.clone().collect();
    let waited_ns = |line: &Line| line.figures.or_zero(Field::Runqueue);
    waits.retain(|(line, _)| waited_ns(line) > length_ns / 100);
    waits.sort_by_key(|(line, _)| Reverse(waited_ns(line)));
    let waits = waits.into_iter().take(SENTENCES).map(|(line, blame)| {
        let opening = format!("{} waited {}:", subject(line), duration(waited_ns(line)));
        (opening, causes(&blame.waited_for, "for"))
    });

    // Rows come busiest first, and the sleeps of an idle one are no news.
    let busy = blamed.filter(|(line, _)| line.figures.active_ns() > length_ns / 100);
    let sleeps = busy.filter_map(|(line, blame)| {
        let slept_ns = blame
            .slept_on
            .iter()
            .fold(0, |sum: u64, &ns| sum.saturating_add(ns));
        let (_, kind) = blame.slept_on.iter().zip(SLEEP_KINDS).max()?;
        let opening = format!(
            "{} slept {}, most in {kind}:",
            subject(line),
            duration(slept_ns)
        );
        (slept_ns > length_ns / 100).then(|| (opening, causes(&blame.woken_by, "woken by")))
    });

    let sentences = waits
        .chain(sleeps.take(SENTENCES))
        .map(|(opening, causes)| screen.wrap(&format!("{opening} {causes}"), Style::Plain));
    let text: String = sentences.collect();
    if text.is_empty() {
        text
    } else {
        format!("\n{text}")
    }
}

pub fn subject(line: &Line) -> String {
    let id = line.id.map(|id| format!(" ({id})"));
    format!("{}{}", line.name.trim_start(), id.unwrap_or_default())
}

/// The main shares, such as `2.60 s for ffmpeg (812), 400 ms throttled`.
pub fn causes(shares: &Shares, preposition: &str) -> String {
    let ranked = shares.ranked();
    let least_ns = ranked.first().map_or(0, |share| share.1 / 50);
    let main = ranked
        .into_iter()
        .take(CAUSES)
        .filter(|share| share.1 > least_ns);
    let phrases = main.map(|(cause, ns)| {
        let cause = match cause {
            Cause::Culprit { pid, comm, cgroup } => {
                let name = comm.as_deref().or(cgroup.as_deref()).unwrap_or("unknown");
                let pid = pid.map(|pid| format!(" ({pid})"));
                format!("{preposition} {name}{}", pid.unwrap_or_default())
            }
            Cause::Reason(Reason::Throttled) => "throttled".into(),
            Cause::Reason(Reason::Idle) => "for an idle CPU to wake".into(),
            Cause::Reason(Reason::Timer) => "woken by timers".into(),
            Cause::Reason(Reason::Interrupt) => "woken by interrupts".into(),
            Cause::Reason(Reason::StillAsleep) => "not ended in its interval".into(),
            Cause::Reason(Reason::Other) => format!("{preposition} others"),
        };
        format!("{} {cause}", duration(ns))
    });
    phrases.collect::<Vec<_>>().join(", ")
}
