//! The sentences for a crash, an OOM kill and a restart loop.

use super::wording::Sentences;
use crate::analysis::findings::evidence::Exits;
use crate::model::{Cgroup, Death, Fate};
use crate::text::units::{bytes, duration, local};

pub fn sentences(who: &str, exits: &Exits) -> Sentences {
    let Exits {
        first, last, count, ..
    } = exits;
    let (fate, words) = (last.exit.fate, last.exit.fate.words());
    let what = match fate {
        Fate::OomKill => "was killed by the OOM killer".into(),
        Fate::Code(_) => format!("exited with {words}"),
        _ if fate.is_crash() => format!("crashed with {words}"),
        _ => format!("was killed by {words}"),
    };
    let summary = match count {
        1 => format!("{who} {what}."),
        _ if exits.is_loop() => format!("{who} was in a restart loop: it {what} {count} times."),
        _ => format!("{who} {what} {count} times."),
    };
    let time = |death: &Death| {
        (death.exit.time).map_or("an unknown time".into(), |it| local(it, "%T%.3f"))
    };
    let peak = (last.peak_bytes).map_or(String::new(), |it| {
        format!(" with up to {} resident", bytes(it))
    });
    let life = format!("had lived for {}{peak}", duration(last.exit.age_ns));
    let limit = last
        .limit
        .as_ref()
        .filter(|_| fate == Fate::OomKill)
        .map(|limit| {
            let cgroup = Cgroup::title_above(last.group.cgroup.as_ref(), &limit.cgroup);
            format!(
                "The memory limit of {cgroup}, {}, was reached.",
                bytes(limit.bytes)
            )
        });
    let evidence = [
        Some(match count {
            1 => format!("It ended at {}, and {life}.", time(last)),
            _ => format!(
                "The first ended at {}. The last ended at {}, and {life}.",
                time(first),
                time(last)
            ),
        }),
        limit,
        (fate.signal() == Fate::OomKill.signal() && fate != Fate::OomKill)
            .then(|| "The kernel's OOM killer did not send it.".into()),
    ];
    (summary, evidence.into_iter().flatten().collect())
}
