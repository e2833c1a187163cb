//! The sentences of a contention, which say no more of the culprit than is known.

use super::wording::{Sentences, loss};
use crate::analysis::findings::Competitor;
use crate::analysis::findings::evidence::{Behind, Contention};
use crate::analysis::findings::{Finding, Times, share};
use crate::model::ProcessGroup;
use crate::render::process_group::{listed, named, named_again};
use crate::text::units::{cpus, duration};

const LISTED_HOLDERS: usize = 4;

pub fn sentences(finding: &Finding, contention: &Contention) -> Sentences {
    let (victim, times) = (&finding.subject, &contention.times);
    let (who, culprits) = (named(victim), contention.behind.culprits());
    let names = listed(culprits.iter().map(|culprit| named(&culprit.group)));
    let summary = match contention.behind {
        Behind::Known(_) => format!("{who} waited for a CPU that {names} held."),
        Behind::Partly(_) => format!("{who} waited for a CPU, partly behind {names}."),
        Behind::Guessed(_) => format!("{who} waited for a CPU, most likely behind {names}."),
        Behind::Several(_) if culprits.is_empty() => {
            format!("{who} waited for a CPU, behind several programs.")
        }
        Behind::Several(_) => {
            format!("{who} waited longer than usual for a CPU, and the cause is not clear.")
        }
        Behind::Itself => format!(
            "{who} wanted more CPU than it could get, and waited behind {}.",
            own(victim)
        ),
        Behind::Unknown => {
            format!("{who} waited for a CPU, and the recording can't tell who held it.")
        }
    };
    let advice = match (&contention.behind, contention.holders.is_some()) {
        (Behind::Guessed(_), true) => {
            Some("The culprit is a guess: too many processes held the CPU for each to be kept.")
        }
        (Behind::Guessed(_), false) => {
            Some("The culprit is a guess: record with --blame to be sure.")
        }
        (Behind::Unknown, false) => Some("Record with --blame to see who."),
        _ => None,
    };
    let evidence = [
        Some(loss(
            times.wait_ns,
            "waiting",
            times.run_ns,
            contention
                .usual
                .map(|usual| share(usual.wait_ns, usual.run_ns)),
        )),
        shortfall(contention, finding.length_ns()),
        longest_wait(times),
        (contention.holders.as_ref()).and_then(|holders| shares(victim, holders, times.wait_ns)),
    ];
    let uses = culprits
        .iter()
        .filter_map(|culprit| use_of(culprit, finding.length_ns()));
    let is_unclear = matches!(contention.behind, Behind::Several(_)) && !culprits.is_empty();
    let change = is_unclear.then(|| format!("What changed is that {names} ran more."));
    let uses = change.into_iter().chain(uses);
    let idle = contention
        .had_idle_cpu
        .then_some("Another CPU was idle meanwhile, so check the CPU affinity.");
    let advice = advice.into_iter().chain(idle).map(String::from);
    (
        summary,
        evidence
            .into_iter()
            .flatten()
            .chain(uses)
            .chain(advice)
            .collect(),
    )
}

fn own(victim: &ProcessGroup) -> &'static str {
    match victim.pid() {
        Some(_) => "its own threads",
        None => "its own processes",
    }
}

/// A victim that waited much even in the baseline shows its harm in how much less it ran.
fn shortfall(contention: &Contention, length_ns: u64) -> Option<String> {
    let (run_ns, usual_ns) = (contention.times.run_ns, contention.usual?.run_ns);
    let [got, usual] = [run_ns, usual_ns].map(|ns| cpus(ns as f64 / length_ns.max(1) as f64));
    (run_ns < usual_ns / 10 * 9).then(|| format!("It got {got}, against {usual} at calmer times."))
}

fn longest_wait(times: &Times) -> Option<String> {
    match (times.longest_wait_ns, times.unended_wait_ns) {
        (0, 0) => None,
        (ended_ns, open_ns) if open_ns > ended_ns => Some(format!(
            "One wait had not ended after {}.",
            duration(open_ns)
        )),
        (ns, _) => Some(format!("Its longest wait was {}.", duration(ns))),
    }
}

/// Whole percentages that add up to 100.
fn shares(victim: &ProcessGroup, holders: &[Competitor], wait_ns: u64) -> Option<String> {
    let whole_ns = holders
        .iter()
        .map(|holder| holder.held_ns as f64)
        .sum::<f64>()
        .max(wait_ns as f64);
    let (mut parts, mut left) = (Vec::new(), 100.0);
    for holder in holders.iter().take(LISTED_HOLDERS) {
        let percent = (holder.held_ns as f64 * 100.0 / whole_ns).round().min(left);
        if percent >= 2.0 {
            let is_itself = holder.group.family_key() == victim.family_key() && holder.is_own;
            let name = if is_itself {
                own(victim).into()
            } else {
                named(&holder.group)
            };
            parts.push(format!("{percent}% behind {name}"));
            left -= percent;
        }
    }
    let rest = (left > 0.0).then(|| format!("{left}% behind others"));
    (!parts.is_empty()).then(|| {
        format!(
            "Of the waiting, it spent {}.",
            listed(parts.into_iter().chain(rest))
        )
    })
}

fn use_of(culprit: &Competitor, length_ns: u64) -> Option<String> {
    let used = |ns: u64| ns as f64 / length_ns.max(1) as f64;
    let usual = match culprit.usual_run_ns.map(used) {
        Some(usual) if usual < used(culprit.times.run_ns) / 20.0 => {
            ", against next to none at calmer times".into()
        }
        Some(usual) => format!(", against {} at calmer times", cpus(usual)),
        None => String::new(),
    };
    let run_ns = Some(culprit.times.run_ns).filter(|&ns| ns > 0)?;
    Some(format!(
        "{} used {}{usual}.",
        named_again(&culprit.group),
        cpus(used(run_ns))
    ))
}
