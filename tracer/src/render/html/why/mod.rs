//! What `why` found, as a page: the answer, the chains with their stacks, and the slowest episodes as timelines.

mod timeline;

use anyhow::{Result, bail};
use maud::{Markup, html};

use super::{MAX_BYTES, Text, chains, key_to_states, page};
use crate::model::explanation::{Episode, Explanation, Stuck, causes};
use crate::model::frame;
use crate::render::why::{answer, warnings, words};
use crate::text::grid::Style;
use crate::text::units::{counted, duration, local, percent};

/// How much a page shows.
#[derive(Clone, Copy)]
struct Detail {
    /// Of the episodes, the stuck threads and the idle places.
    listed: usize,
    least_share: f64,
}

pub fn render(explanation: &Explanation) -> Result<String> {
    let host = (explanation.host.as_ref()).map_or(String::new(), |host| format!(" on {host}"));
    let title = format!("tracer why: {}{host}", answer::subjects(explanation));
    let mut detail = Detail {
        listed: 1024,
        least_share: 0.001,
    };
    loop {
        let body = body(explanation, detail);
        let page = page(
            &title,
            include_str!("why.css"),
            &body,
            &[include_str!("timeline.js")],
        );
        match () {
            () if page.len() < MAX_BYTES => return Ok(page),
            () if detail.listed == 0 => {
                bail!("the stacks are too large for a page: use --format json")
            }
            () => {
                (detail.listed, detail.least_share) = (detail.listed / 2, detail.least_share * 1.5)
            }
        }
    }
}

fn body(explanation: &Explanation, detail: Detail) -> Markup {
    let Explanation {
        slowest,
        stuck,
        idle,
        ..
    } = explanation;
    let left_out = |count: usize, noun| {
        html! {
            @if count > detail.listed { p.caveat { "Left out to keep the page small: " (counted((count - detail.listed) as u64, noun)) "." } }
        }
    };
    html! {
        section #answer {
            @for (sentence, style) in answer::sentences(explanation) {
                p.lead[style == Style::Bold].alarm[style == Style::Warning] { (Text(&sentence)) }
            }
            @for warning in warnings(explanation) { p.caveat { "Warning: " (Text(&warning)) "." } }
        }
        @for cycle in explanation.deadlocks.iter().take(detail.listed) {
            h2 { "Deadlocked" }
            @for thread in cycle { (waiter(thread, explanation)) }
        }
        @if !stuck.is_empty() {
            h2 { "Still waiting, and not idle" }
            @for thread in stuck.iter().take(detail.listed) { (waiter(thread, explanation)) }
            (left_out(stuck.len(), "thread"))
        }
        @if !explanation.paths.is_empty() {
            section #paths {
                h2 { "Where the time went" }
                p.dim {
                    "Each line is what the one above it waited for, and opens to its stack. Lines under "
                    (percent(detail.least_share)) " are merged."
                }
                (chains::tree(&explanation.paths, explanation.subjects.len() > 1, detail.least_share))
            }
        }
        @if !slowest.is_empty() {
            section #episodes {
                h2 { "The slowest episodes" }
                p.dim {
                    "An episode is a thread's work between two idle waits. Each lane is a thread, while the episode was waiting for it. "
                    "A solid bar is where the time went, and a thin one waits for another lane. Point at a bar, or step with the arrow keys."
                }
                @for (at, one) in slowest.iter().take(detail.listed).enumerate() { (episode(one, at == 0, detail)) }
                (left_out(slowest.len(), "episode"))
            }
        }
        @if !idle.is_empty() {
            h2 { "Taken for idle" }
            p.dim { "If that is wrong, name a frame with " code { "--stalled" } " or " code { "--idle" } "." }
            @for place in idle.iter().take(detail.listed) {
                details {
                    summary.line {
                        span.time { (duration(place.ns)) }
                        span.words { (Text(&words::threads(&place.group))) " " span.place { (Text(&frame::place_words(&place.frames, 3))) } " " span.dim { "because " (place.verdict.words()) } }
                    }
                    (chains::stack(&place.frames))
                }
            }
            (left_out(idle.len(), "place"))
        }
        h2 { "States" }
        (key_to_states())
    }
}

fn waiter(stuck: &Stuck, explanation: &Explanation) -> Markup {
    html! {
        details open[!explanation.deadlocks.is_empty()] {
            summary.line { span.time { (duration(stuck.ns)) } span.words { (Text(&words::stuck(stuck))) } }
            (chains::stack(&stuck.step.frames))
        }
    }
}

fn episode(episode: &Episode, is_open: bool, detail: Detail) -> Markup {
    let began = match episode.time {
        Some(time) => local(time, "%F %T%.3f %Z"),
        None => format!("{} after the start", duration(episode.start_ns)),
    };
    let cause = causes(&episode.paths)
        .first()
        .map(words::cause)
        .unwrap_or_default();
    html! {
        details.episode open[is_open] {
            summary.line {
                span.time data-value=(episode.ns) { @if episode.is_cut { "≥" } (duration(episode.ns)) }
                span.words { (Text(&words::thread(&episode.group))) ", mostly " (Text(&cause)) " " span.dim { "from " (began) } }
            }
            (timeline::of(episode, &began))
            (chains::tree(&episode.paths, false, detail.least_share * 10.0))
        }
    }
}
