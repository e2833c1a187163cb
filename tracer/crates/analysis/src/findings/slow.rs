//! Deadlocks, and slow episodes by their cause. `why` gives them, and `run --slow` stores them.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::{SignedDuration, Timestamp};

use super::evidence::{Evidence, SlowAgainst, SlowEpisodes};
use super::finding::{Finding, Kind};
use crate::model::explanation::{
    Episode, OnKind, Path, Step, Stuck, causes_by, deadlock_ns, sum_by,
};
use crate::model::slow::{Program, Slow};
use crate::model::{Field, Name, Threads};
use crate::thresholds::findings::{NOTICEABLE_SHARE, part};
use crate::thresholds::waits::STUCK_NS;

/// The findings in what `run --slow` stored. `end` is when the recording ends.
pub fn find(slow: &Slow, end: Option<Timestamp>) -> Vec<Finding> {
    let deadlocks = slow.deadlocks.iter().filter_map(|stored| {
        let finding = deadlock(&stored.threads)?;
        let start = |seen: Timestamp| seen.checked_sub(nanos(finding.ns)).ok();
        Some(Finding {
            span: stored.seen.and_then(start).zip(stored.seen),
            is_ongoing: stored.seen >= end,
            ..finding
        })
    });
    let episodes = slow
        .episodes_besides_deadlocks()
        .filter(|it| !it.is_background);
    let against = |program: &Program| SlowAgainst::Threshold {
        ns: slow.threshold_ns,
        count: slow.counts.get(program).map_or(0, |it| it.count),
    };
    let groups = by_cause(episodes, against).into_iter();
    deadlocks
        .chain(groups.map(|group| finding(group, end)))
        .collect()
}

/// Nothing outranks it, since it never ends.
pub fn deadlock(threads: &[Stuck]) -> Option<Finding> {
    let (subject, ns) = (
        threads.first()?.step.group.processes.brief(),
        deadlock_ns(threads),
    );
    let steps = threads.iter().map(|it| Arc::new(it.step.clone())).collect();
    let evidence = Evidence::Deadlock {
        cycle: Path { ns, steps },
        waits_ns: threads.iter().map(|it| it.ns).collect(),
    };
    Some(Finding {
        is_ongoing: true,
        ..Finding::new(Kind::Deadlock, subject, ns, f64::MAX, evidence)
    })
}

/// Only a deadlock outranks it.
/// A finding blames its culprits, so it leaves out any program that had far less of the CPU or the disk than the first.
pub fn without_bystanders(mut path: Path) -> Path {
    let programs = sum_by(&path.cause().culprits, Threads::program);
    let least_ns = (programs.first()).map_or(0, |first| part(first.1, NOTICEABLE_SHARE));
    let blamed = programs.iter().take_while(|it| it.1 >= least_ns);
    let blamed: HashSet<_> = blamed.map(|it| it.0.program()).collect();
    if let Some(cause) = path.steps.last_mut() {
        (Arc::make_mut(cause).culprits).retain(|it| blamed.contains(&it.0.program()));
    }
    path
}

pub fn unanswered(path: Path, count: u64, oldest_ns: u64) -> Finding {
    let (subject, ns) = (path.steps[0].group.processes.brief(), path.ns);
    let evidence = Evidence::Unanswered {
        path: without_bystanders(path),
        count,
        oldest_ns,
    };
    Finding {
        is_ongoing: true,
        ..Finding::new(Kind::Unanswered, subject, ns, f64::MAX / 2.0, evidence)
    }
}

pub fn finding(slow: SlowEpisodes, end: Option<Timestamp>) -> Finding {
    let episodes = &slow.episodes;
    let end_of = |episode: &Episode| episode.time?.checked_add(nanos(episode.ns)).ok();
    // An episode that goes on is stored again each time that its length has doubled.
    let may_go_on = |episode: &Episode| {
        let next = end_of(episode).and_then(|it| it.checked_add(nanos(episode.ns)).ok());
        episode.is_ongoing && end.is_some() && next >= end
    };
    let mut subject = episodes[0].group.processes.brief();
    episodes[1..]
        .iter()
        .for_each(|it| subject.include(&it.group.processes.brief()));
    let (ns, span) = (
        slow.ns(),
        episodes[0]
            .time
            .zip(episodes.iter().filter_map(end_of).max()),
    );
    let is_ongoing = episodes.iter().any(may_go_on);
    let hung = episodes
        .iter()
        .filter(|it| it.is_ongoing && it.ns >= STUCK_NS)
        .map(|it| (it.hung, it.ns));
    let finding = match hung.reduce(|a, b| (a.0.max(b.0), a.1.max(b.1))) {
        Some((count @ 1.., oldest_ns)) => unanswered(slow.path, count, oldest_ns),
        _ => Finding::new(
            Kind::SlowEpisode,
            subject,
            ns,
            ns as f64,
            Evidence::Slow(slow.into()),
        ),
    };
    Finding {
        span,
        is_ongoing,
        ..finding
    }
}

fn nanos(ns: u64) -> SignedDuration {
    SignedDuration::from_nanos(ns.try_into().unwrap_or(i64::MAX))
}

/// What tells one cause from another.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Cause {
    program: Program,
    /// One function may run, and wait for its disk, by turns. Without a function, the state must do.
    place: Name,
    state: Option<(usize, Option<OnKind>)>,
    /// Who had the CPU or the disk for much of the wait, or the peer that it was for.
    behind: Option<Program>,
}

impl Cause {
    fn of(path: &Path) -> Self {
        let step = path.cause();
        let is_in_code = !step.place.is_empty() && step.state != Field::Runqueue;
        let holder = sum_by(&step.culprits, Threads::program)
            .into_iter()
            .next()
            .filter(|_| step.is_behind_others())
            .map(|holder| holder.0.program());
        let peer = step.on.as_ref().filter(|on| on.kind == OnKind::Socket);
        Self {
            behind: holder.or(peer.map(|on| (on.name.clone(), None))),
            program: step.group.program(),
            place: if is_in_code {
                step.place.name().clone()
            } else {
                Name::default()
            },
            state: (!is_in_code).then(|| (step.state as usize, step.on.as_ref().map(|on| on.kind))),
        }
    }

    /// Whether it is another cause, with its function unknown.
    fn is_vague_form_of(&self, other: &Self, path: &Path) -> bool {
        let step = path.cause();
        let state = (step.state as usize, step.on.as_ref().map(|on| on.kind));
        (&self.program, &self.behind) == (&other.program, &other.behind)
            && other.state.is_none()
            && self.state == Some(state)
    }
}

/// Each episode comes with its main path.
type Group<'a> = Vec<(&'a Episode, Path)>;

/// Groups episodes by the cause that took most of each.
pub fn by_cause<'a>(
    episodes: impl Iterator<Item = &'a Episode>,
    against: impl Fn(&Program) -> SlowAgainst,
) -> Vec<SlowEpisodes> {
    let mut groups: HashMap<Cause, Group> = HashMap::default();
    for episode in episodes {
        if let Some(path) = causes_by(&episode.paths, Cause::of).into_iter().next() {
            groups
                .entry(Cause::of(&path))
                .or_default()
                .push((episode, path));
        }
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by(|a, b| a.0.cmp(&b.0));
    // A culprit's first sleep may have had no stack. It is put with the later ones only if they are all at one place.
    for vague in 0..groups.len() {
        let fits = |&at: &usize| {
            (groups[at].1.first())
                .is_some_and(|first| groups[vague].0.is_vague_form_of(&groups[at].0, &first.1))
        };
        if groups[vague].0.state.is_some()
            && let [only] = (0..groups.len()).filter(fits).collect::<Vec<_>>()[..]
        {
            let episodes = std::mem::take(&mut groups[vague].1);
            groups[only].1.extend(episodes);
        }
    }
    groups
        .iter()
        .filter_map(|(_, group)| of_episodes(group, &against))
        .collect()
}

/// The steps of `model`, each with the processes that played its part in any of `paths`. The last has all their culprits.
fn joined(model: &Path, paths: &[&Path]) -> Vec<Arc<Step>> {
    let mut steps: Vec<Step> = model.steps.iter().map(|step| Step::clone(step)).collect();
    for (depth, step) in steps.iter_mut().rev().enumerate() {
        let program = step.group.program();
        let peers = paths
            .iter()
            .filter_map(|path| path.steps.iter().rev().nth(depth));
        for peer in peers.filter(|peer| peer.group.program() == program) {
            step.group.include(&peer.group);
        }
    }
    if let Some(last) = steps.last_mut() {
        let causes = || paths.iter().map(|path| path.cause());
        last.ns = causes().map(|step| step.ns).fold(0, u64::saturating_add);
        last.culprits = sum_by(causes().flat_map(|step| &step.culprits), Threads::program);
    }
    steps.into_iter().map(Arc::new).collect()
}

/// The victim is the program that is farthest from the cause: the front of several tiers.
fn of_episodes(group: &Group, against: impl Fn(&Program) -> SlowAgainst) -> Option<SlowEpisodes> {
    let programs_in = |path: &Path| {
        path.steps
            .chunk_by(|a, b| a.group.program() == b.group.program())
            .count()
    };
    let (farthest, _) = group
        .iter()
        .max_by_key(|(episode, path)| (programs_in(path), episode.ns))?;
    let program = farthest.group.program();
    let (own, others): (Vec<_>, Vec<_>) = group
        .iter()
        .partition(|(episode, _)| episode.group.program() == program);
    let clearest = own
        .iter()
        .max_by_key(|(_, path)| (!path.cause().place.is_empty(), programs_in(path), path.ns))?;
    let path = without_bystanders(Path {
        ns: own
            .iter()
            .fold(0, |sum, (_, path)| path.ns.saturating_add(sum)),
        steps: joined(
            &clearest.1,
            &Vec::from_iter(own.iter().map(|(_, path)| path)),
        ),
    });
    let mut episodes: Vec<_> = own.iter().map(|&&(episode, _)| episode.clone()).collect();
    episodes.sort_by_key(|episode| episode.time);
    let mut names: Vec<_> = others
        .iter()
        .map(|(episode, _)| episode.group.processes.comm.clone())
        .collect();
    names.sort();
    let mut others: Vec<_> = names
        .chunk_by(|a, b| a == b)
        .map(|same| (same[0].clone(), same.len()))
        .collect();
    others.sort_by_key(|other| Reverse(other.1));

    Some(SlowEpisodes {
        episodes,
        path,
        others,
        against: against(&program),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Frame;

    #[test]
    fn a_finding_blames_many_small_processes_of_one_program_and_no_bystander() {
        let culprit = |(comm, ns): (&str, u64)| {
            let mut group = Threads::default();
            group.processes.comm = comm.into();
            (group, ns)
        };
        let culprits = [("hog", 1000), ("shell", 40), ("gzip", 30), ("gzip", 30)];
        let cause = Step {
            group: Threads::default(),
            state: Field::Runqueue,
            frames: Vec::new(),
            place: Frame::default(),
            on: None,
            ns: 1100,
            culprits: culprits.map(culprit).into(),
            clients: Vec::new(),
            end: None,
            verdict: None,
        };
        let (ns, steps) = (cause.ns, vec![Arc::new(cause)]);
        let path = without_bystanders(Path { ns, steps });
        let blamed = (path.cause().culprits.iter()).map(|it| &*it.0.processes.comm);
        assert_eq!(Vec::from_iter(blamed), ["hog", "gzip", "gzip"]);
    }
}
