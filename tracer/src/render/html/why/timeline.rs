//! One episode as a lane for each thread that it waited for.

use maud::{Markup, html};

use crate::model::explanation::{Episode, Mark};
use crate::render::html::Text;
use crate::render::why::words;
use crate::text::units::duration;

const MAX_TICKS: u64 = 6;
/// A label needs one part in this many of the axis.
const LAST_LABEL_SHARE: u64 = 7;

pub fn of(episode: &Episode, began: &str) -> Markup {
    let percent = |ns: u64| format!("{:.3}%", 100.0 * ns as f64 / episode.ns.max(1) as f64);
    html! {
           figure.timeline tabindex="0" aria-label="The episode's threads over time" {
               @for lane in &episode.lanes {
                   div.name { (Text(&words::threads(&lane.group))) }
                   div.lane {
                       @for mark in &lane.marks {
                           i class={ (mark.step.state.word()) @if !mark.is_cause { " waits" } }
                               style={ "left:" (percent(mark.start_ns)) ";width:" (percent(mark.ns)) }
                               title=(Text(&described(mark))) {}
                       }
                   }
               }
               div.dim { "since " (began) }
               div.axis {
                   @for ns in (0..(episode.ns - episode.ns / LAST_LABEL_SHARE)).step_by(tick_ns(episode.ns)) {
                       span style={ "left:" (percent(ns)) } { @if ns == 0 { "0" } @else { (duration(ns)) } }
                   }
    span.end { (duration(episode.ns)) }
               }
               figcaption.readout aria-live="polite" {}
           }
       }
}

/// 1, 2 or 5 times a power of ten.
fn tick_ns(length_ns: u64) -> usize {
    let power = 10_u64.pow((length_ns / MAX_TICKS).max(1).ilog10());
    let mut steps = [1, 2, 5].into_iter().map(|digit| digit * power);
    steps
        .find(|step| step * MAX_TICKS >= length_ns)
        .unwrap_or(10 * power) as usize
}

fn described(mark: &Mark) -> String {
    let mut text = format!(
        "At {}, for {}: ",
        duration(mark.start_ns),
        duration(mark.ns)
    );
    if mark.count > 1 {
        text += &format!(
            "{} steps too short to see, the longest of them ",
            mark.count
        );
    }
    text += &words::doing(&mark.step);
    if !mark.step.place.is_empty() {
        text += &format!(", in {}", mark.step.place);
    }
    text
}
