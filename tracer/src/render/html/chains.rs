//! Paths as a tree, in which each line opens to its stack.

use maud::{Markup, html};

use super::Text;
use crate::model::explanation::{Path, Step};
use crate::model::{Frame, Layer, frame};
use crate::render::why::branches::{self, Branch};
use crate::render::why::words;
use crate::text::units::{duration, percent};

const PLACE_FRAMES: usize = 3;

/// A line has at least `least_share` of the whole.
pub fn tree(paths: &[Path], names_subjects: bool, least_share: f64) -> Markup {
    let whole_ns = (paths.iter()).fold(0, |sum, path| path.ns.saturating_add(sum));
    let branches = branches::of(paths, names_subjects, least_share);
    html! { div.chains { (level(&branches, whole_ns)) } }
}

fn level(branches: &[Branch], whole_ns: u64) -> Markup {
    let line = |branch: &Branch| {
        let share = branch.ns as f64 / whole_ns.max(1) as f64;
        let state = branch.step.map_or("unknown", |step| step.state.word());
        html! {
            span class={ "share " (state) } style={ "--share:" (format!("{share:.3}")) } { (percent(share)) }
            span.time data-value=(branch.ns) { (duration(branch.ns)) }
            span.words { (Text(&branch.words)) " " @if let Some(step) = branch.step { span.place { (Text(&place(step))) } } }
        }
    };
    html! {
        ul {
            @for branch in branches {
                li {
                    @match branch.step.filter(|step| !step.frames.is_empty() || !step.culprits.is_empty()) {
                        Some(step) => details { summary.line { (line(branch)) } (holders(step)) (stack(&step.frames)) },
                        None => div.line { (line(branch)) },
                    }
                    @if !branch.below.is_empty() { (level(&branch.below, whole_ns)) }
                }
            }
        }
    }
}

/// A stored step doesn't say which frames are a library's, and so has only the one frame that was chosen then.
fn place(step: &Step) -> String {
    match step.frames.iter().all(|it| it.layer() == Layer::Program) {
        true => step.place.to_string(),
        false => frame::place_words(&step.frames, PLACE_FRAMES),
    }
}

fn holders(step: &Step) -> Markup {
    html! {
        @if !step.culprits.is_empty() {
            p.holders {
                "Meanwhile it was held by "
                @for (at, (group, ns)) in words::families(&step.culprits).iter().enumerate() {
                    @if at > 0 { ", " }
                    (Text(&words::process(group))) " for " (duration(*ns))
                }
                "."
            }
        }
    }
}

/// Innermost first. The program's own frames stand out.
pub fn stack(frames: &[Frame]) -> Markup {
    html! {
        ol.stack {
            @for frame in frames.iter().rev() {
                li.dim[frame.layer() != Layer::Program] { (Text(&frame.to_string())) }
            }
        }
    }
}
