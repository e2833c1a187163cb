//! Slow episodes with one cause. They come from `run --slow`, which has explained each already.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};

use super::{Evidence, Finding, Incident, Roles};
use crate::ProcessRef;
use crate::model::explanation::{Episode, OnKind, Path, ProcessGroup, Step, causes_by, sum_by};
use crate::model::slow::{Program, Slow};
use crate::model::{Field, Name};

/// The slow episodes of one cause.
#[derive(Clone, Debug)]
pub struct SlowEpisodes {
    /// The victim's, in the order of time.
    pub episodes: Vec<Episode>,
    /// From the victim to the cause, with all the time that the cause took of those.
    pub path: Path,
    /// The process at the end of that path unless it is the victim, and then those that it waited behind.
    pub culprits: Vec<(ProcessRef, u64)>,
    /// Other programs that had episodes with this cause, and how many.
    pub others: Vec<(Name, usize)>,
    /// How many the victim's program had in all, with any cause, listed or not.
    pub count: u64,
    pub threshold_ns: u64,
}

impl SlowEpisodes {
    pub fn ns(&self) -> u64 {
        (self.episodes.iter()).fold(0, |sum, episode| sum.saturating_add(episode.ns))
    }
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
        let holder = sum_by(&step.culprits, ProcessGroup::program)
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

/// The cause with the most time in some episodes, and its largest path with all of that time.
fn main_path<'a>(paths: impl Iterator<Item = &'a Path>) -> Option<(Cause, Path)> {
    let main = causes_by(paths, Cause::of).into_iter().next()?;
    Some((Cause::of(&main), main))
}

/// `end` is when the recording ends.
pub fn incidents(host: &Name, slow: &Slow, end: Option<Timestamp>) -> Vec<Incident> {
    let deadlocks = slow
        .deadlocks
        .iter()
        .filter_map(|deadlock| super::deadlock::of(deadlock, end));
    let findings = deadlocks.chain(
        by_cause(slow)
            .into_iter()
            .filter_map(|group| of_episodes(group, slow, end)),
    );
    findings
        .map(|finding| {
            Incident::of(Finding {
                host: host.clone(),
                ..finding
            })
        })
        .collect()
}

/// Each episode comes with its main path.
type Group<'a> = Vec<(&'a Episode, Path)>;

fn by_cause(slow: &Slow) -> Vec<Group<'_>> {
    let mut groups: HashMap<Cause, Group> = HashMap::default();
    for episode in slow
        .episodes_besides_deadlocks()
        .filter(|episode| !episode.is_background)
    {
        if let Some((cause, path)) = main_path(episode.paths.iter()) {
            groups.entry(cause).or_default().push((episode, path));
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
    groups.into_iter().map(|(_, group)| group).collect()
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
        last.culprits = sum_by(
            causes().flat_map(|step| &step.culprits),
            ProcessGroup::program,
        );
    }
    steps.into_iter().map(Arc::new).collect()
}

/// The victim is the program that is farthest from the cause: the front of several tiers.
fn of_episodes(group: Group, slow: &Slow, end: Option<Timestamp>) -> Option<Finding> {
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
    let path = Path {
        ns: own
            .iter()
            .fold(0, |sum, (_, path)| path.ns.saturating_add(sum)),
        steps: joined(
            &clearest.1,
            &Vec::from_iter(own.iter().map(|(_, path)| path)),
        ),
    };
    let mut episodes: Vec<_> = own.iter().map(|&&(episode, _)| episode.clone()).collect();
    episodes.sort_by_key(|episode| episode.time);
    let mut names: Vec<_> = others
        .iter()
        .map(|(episode, _)| episode.group.process_comm.clone())
        .collect();
    names.sort();
    let mut others: Vec<_> = names
        .chunk_by(|a, b| a == b)
        .map(|same| (same[0].clone(), same.len()))
        .collect();
    others.sort_by_key(|other| Reverse(other.1));

    let end_of = |episode: &Episode| episode.time?.checked_add(nanos(episode.ns)).ok();
    let span = episodes[0]
        .time
        .zip(episodes.iter().filter_map(end_of).max());
    let subject = subject(episodes.iter().map(|episode| &episode.group));
    let is_ongoing = episodes.iter().any(|episode| {
        episode.is_ongoing
            && end.is_some()
            && end_of(episode).and_then(|it| it.checked_add(nanos(episode.ns)).ok()) >= end
    });
    let cause = path.cause();
    let is_victim = |pid| {
        episodes
            .iter()
            .any(|episode| episode.group.pids.contains(pid))
    };
    let is_own = !cause.group.pids.is_empty() && cause.group.pids.iter().all(is_victim);
    let last = (!is_own).then_some((&cause.group, path.ns));
    let share = |ns: u64| (ns as f64 * path.ns as f64 / cause.ns.max(1) as f64) as u64;
    let holders = cause.culprits.iter().map(|(group, ns)| (group, share(*ns)));
    let evidence = SlowEpisodes {
        culprits: last
            .into_iter()
            .chain(holders)
            .map(|(group, ns)| (ProcessRef::of_process_group(group), ns))
            .collect(),
        count: slow.counts.get(&program).map_or(0, |count| count.count),
        threshold_ns: slow.threshold_ns,
        episodes,
        path,
        others,
    };
    Some(finding(
        subject,
        span,
        is_ongoing,
        evidence.ns() as f64,
        Evidence::Slow(evidence.into()),
    ))
}

pub(super) fn nanos(ns: u64) -> SignedDuration {
    SignedDuration::from_nanos(ns.try_into().unwrap_or(i64::MAX))
}

pub(super) fn subject<'a>(groups: impl Iterator<Item = &'a ProcessGroup>) -> ProcessRef {
    let all = groups
        .map(ProcessRef::of_process_group)
        .reduce(|mut all, one| {
            all.include(&one);
            all
        });
    all.unwrap_or_default()
}

pub(super) fn finding(
    subject: ProcessRef,
    span: Option<(Timestamp, Timestamp)>,
    is_ongoing: bool,
    harm: f64,
    evidence: Evidence,
) -> Finding {
    Finding {
        host: Name::default(),
        subject,
        span,
        length_ns: evidence.ns(),
        is_ongoing,
        evidence,
        places: 0..=usize::MAX - 1,
        roles: Roles {
            harm,
            ..Roles::default()
        },
        start_us: 0,
    }
}
