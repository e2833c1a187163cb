//! `report --episodes`: the stored deadlocks, and the slowest episodes each with its chains.

use std::cmp::Reverse;

use super::why::{tree, words};
use crate::model::explanation::Episode;
use crate::model::frame;
use crate::model::slow::{Deadlock, Slow};
use crate::text::grid::{Screen, Style};
use crate::text::units::{counted, duration, local};

pub const DEFAULT_TOP: usize = 5;
const LISTED_FRAMES: usize = 4;

pub fn render(slow: Option<&Slow>, top: usize, screen: Screen) -> String {
    let Some(slow) = slow else {
        return screen.wrap(
            "The dumps have no episodes: record with --slow.",
            Style::Plain,
        );
    };
    let mut episodes = Vec::from_iter(slow.episodes_besides_deadlocks());
    episodes.sort_by_key(|it| (it.is_background, Reverse(it.ns)));
    let count = counted(episodes.len() as u64, "slow episode");
    let note = match episodes.len() > top {
        true => {
            format!("These are the longest {top} of {count} that were stored. --top shows more.")
        }
        false => format!("That is all that was stored: {count}."),
    };
    let deadlocks = slow.deadlocks.iter().map(|it| deadlock(it, screen));
    let episodes = episodes.into_iter().take(top).map(|it| episode(it, screen));
    Vec::from_iter(
        deadlocks
            .chain(episodes)
            .chain([screen.wrap(&note, Style::Dim)]),
    )
    .join("\n")
}

fn deadlock(deadlock: &Deadlock, screen: Screen) -> String {
    let threads = deadlock.threads.iter().map(|it| {
        let place = frame::place_words(&it.step.frames, LISTED_FRAMES);
        let place = if place.is_empty() {
            place
        } else {
            format!(", in {place}")
        };
        screen.wrap(
            &format!("For {}, {}{place}", duration(it.ns), words::stuck(it)),
            Style::Plain,
        )
    });
    screen.wrap("Deadlocked", Style::Bold) + &String::from_iter(threads)
}

fn episode(episode: &Episode, screen: Screen) -> String {
    let began = (episode.time).map_or("At an unknown time".into(), |time| {
        local(time, "%F %T%.3f %Z")
    });
    let noun = if episode.is_request {
        "a request to"
    } else {
        "an episode of"
    };
    let took = if episode.is_ongoing {
        "had not ended after"
    } else {
        "took"
    };
    let doubt = if episode.is_background {
        ", which may be ordinary"
    } else {
        ""
    };
    let heading = format!(
        "{began}: {noun} {} {took} {}{doubt}",
        words::thread(&episode.group),
        duration(episode.ns)
    );
    screen.wrap(&heading, Style::Bold) + &tree::render(&episode.paths, false, screen)
}
