//! The sentences for a deadlock, for stuck threads, and for a cause that took much of a watch.

use std::sync::Arc;

use super::wording::Sentences;
use crate::model::explanation::{Path, Step};
use crate::render::process_group::listed;
use crate::render::why::words;
use crate::text::units::{duration, percent};

pub fn share(path: &Path, episode_ns: u64) -> String {
    format!(
        "{} spent {} of its episodes' time {}.",
        words::process(&path.steps[0].group),
        percent(path.ns as f64 / episode_ns.max(1) as f64),
        words::cause(path)
    )
}

pub fn stuck(path: &Path, threads: usize) -> String {
    let step = path.cause();
    let who = match threads {
        0 | 1 => format!("{} has", words::thread(&step.group)),
        _ => format!("{threads} threads of {} have", words::process(&step.group)),
    };
    let steps = vec![Arc::new(Step {
        end: None,
        ..step.clone()
    })];
    let cause = words::cause(&Path { ns: path.ns, steps });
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
