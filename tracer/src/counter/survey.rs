//! Which of the names that this machine knows open here.

use super::catalog::{Known, known};
use super::pmu::Pmus;
use super::{Error, EventList, EventSet, Inherit, Start, Target, Unavailable};

/// Every known name that has `text` in one of its spellings, with the reason why its event doesn't open here, if it doesn't.
pub(crate) fn survey(text: &str) -> Result<Vec<(Known, Option<Unavailable>)>, Error> {
    let pmus = Pmus::of_this_machine();
    let mut surveyed = Vec::new();
    let text = text.to_lowercase();
    let matches = |known: &Known| {
        known
            .aliases
            .iter()
            .chain([&known.name])
            .any(|name| name.to_lowercase().contains(&text))
    };
    for known in known(&pmus).into_iter().filter(matches) {
        // Some names mean nothing until the user adds a value.
        let Ok(list) = EventList::parse_for(&known.name, &pmus) else {
            continue;
        };
        let target = match list.events[0].package_cpu() {
            Some(cpu) => Target::Cpu { cpu, cgroup: None },
            None => Target::Thread {
                tid: 0,
                inherit: Inherit::Nothing,
            },
        };
        surveyed.push((
            known,
            EventSet::open(&list, target, Start::Later)?
                .failure(0)
                .cloned(),
        ));
    }
    Ok(surveyed)
}
