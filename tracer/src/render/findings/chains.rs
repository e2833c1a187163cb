//! The sentences for a deadlock, for stuck threads, for a hang, and for a cause that took much of a watch.

use std::sync::Arc;

use super::wording::Sentences;
use crate::model::explanation::{End, Path, Step};
use crate::render::process_group::listed;
use crate::render::why::words;
use crate::text::units::{duration, percent};

pub fn share(path: &Path, episode_ns: u64, are_requests: bool) -> String {
    format!(
        "{} spent {} of its {}' time {}.",
        words::process(&path.steps[0].group),
        percent(path.ns as f64 / episode_ns.max(1) as f64),
        if are_requests { "requests" } else { "episodes" },
        words::cause(path)
    )
}

pub fn unanswered(who: &str, path: &Path, count: u64, oldest_ns: u64) -> String {
    let (age, cause) = (duration(oldest_ns), words::cause(&without_end(path)));
    match count {
        ..=1 => format!("{who} has left a request unanswered for {age}. It was {cause}."),
        _ => format!(
            "{who} has left {count} requests unanswered, the oldest for {age}. They were {cause}."
        ),
    }
}

/// For a sentence that says by itself that the wait has not ended.
fn without_end(path: &Path) -> Path {
    let mut path = path.clone();
    if let Some(last) = path.steps.last_mut() {
        Arc::make_mut(last)
            .end
            .take_if(|end| *end == End::StillWaiting);
    }
    path
}

pub fn stuck(path: &Path, threads: usize) -> String {
    let step = path.cause();
    let who = match threads {
        0 | 1 => format!("{} has", words::thread(&step.group)),
        _ => format!("{threads} threads of {} have", words::process(&step.group)),
    };
    let cause = words::cause(&without_end(path));
    format!("Stuck: {who} been {cause} for {}.", duration(path.ns))
}

pub fn deadlock(cycle: &Path, waits_ns: &[u64]) -> Sentences {
    let each = cycle.steps.iter().zip(waits_ns).map(|(step, ns)| {
        let place = Some(&step.place).filter(|place| !place.is_empty());
        let place = place.map_or(String::new(), |place| format!(" in {place}"));
        let tid = (step.group.tid).map_or(String::new(), |tid| format!(" {tid}"));
        format!("Thread{tid} had waited{place} for {}.", duration(*ns))
    });
    (
        cycle_of(cycle.steps.iter().map(|step| &**step)),
        each.collect(),
    )
}

pub fn cycle_of<'a>(threads: impl Iterator<Item = &'a Step>) -> String {
    match &Vec::from_iter(threads.map(|step| &step.group))[..] {
        [] => "Deadlock.".into(),
        [only] => format!(
            "Deadlock: {} waits for a lock that it holds itself.",
            words::thread(only)
        ),
        all @ [first, ..] => format!(
            "Deadlock in {}: threads {} each wait for a lock that the next one holds.",
            words::process(first),
            listed(all.iter().filter_map(|group| Some(group.tid?.to_string())))
        ),
    }
}
