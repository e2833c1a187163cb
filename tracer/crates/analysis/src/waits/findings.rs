//! Decides what in an explanation is an alarm. Every server waits for something, and that alone is none.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashSet;

use super::critical_path::{
    Key, LENGTH_CLASSES, Members, Node, ROOT, length_class, naming as paths,
};
use super::totals::JUDGED;
use crate::model::Field;
use crate::model::event::Namer;
use crate::model::explanation::{
    End, Episode, Explanation, Finding, FindingKind, OnKind, Path, Step, Stuck, causes, deadlock_ns,
};

const MS: u64 = 1_000_000;
/// An episode is in the tail if it is this long, and `TAIL_RATIO` times the median.
const TAIL_NS: u64 = 50 * MS;
const TAIL_RATIO: u64 = 10;
/// With this median, episodes are slow whatever the program.
const SLOW_NS: u64 = 100 * MS;
/// Fewer episodes than this are a job, and not a service.
const LEAST_EPISODES: u64 = 3;
/// With fewer than this, there is no usual episode for a tail to differ from.
const LEAST_FOR_TAIL: u64 = 10;
const LEAST_LOSS_NS: u64 = 100 * MS;
const MAX_STUCK: usize = 8;

pub type Classed = (Path, [u64; LENGTH_CLASSES]);

pub fn of(explanation: &Explanation, paths: &[Classed], is_blind: bool) -> Vec<Finding> {
    let deadlocks = explanation.deadlocks.iter().map(|cycle| Finding {
        kind: FindingKind::Deadlock,
        path: Path {
            ns: deadlock_ns(cycle),
            steps: cycle
                .iter()
                .map(|thread| Arc::new(thread.step.clone()))
                .collect(),
        },
    });
    let mut findings: Vec<_> = deadlocks.collect();
    let mut seen = HashSet::default();
    let stuck = explanation
        .stuck
        .iter()
        .filter(|stuck| is_alarming(stuck) && seen.insert(stuck.step.likeness()));
    findings.extend(stuck.take(MAX_STUCK).map(|stuck| Finding {
        kind: FindingKind::Stuck,
        path: Path {
            ns: stuck.ns,
            steps: vec![Arc::new(stuck.step.clone())],
        },
    }));
    // What has been told as stuck is not told again as slow.
    let told: HashSet<_> = findings
        .iter()
        .map(|finding| finding.path.cause().likeness())
        .collect();
    let is_news = |finding: &Finding| {
        let cause = finding.path.cause();
        cause.end != Some(End::Deadlock) && !told.contains(&cause.likeness())
    };
    let lost = shortage(explanation, paths).filter(is_news);
    let is_other = |finding: &Finding| {
        let cause = finding.path.cause().likeness();
        lost.as_ref()
            .is_none_or(|lost| lost.path.cause().likeness() != cause)
    };
    // A recording's waits may all be idle.
    let slow =
        slowness(explanation).filter(|finding| !is_blind && is_news(finding) && is_other(finding));
    let mut both: Vec<_> = lost.into_iter().chain(slow).collect();
    both.sort_by_key(|finding| Reverse(finding.path.ns));
    findings.extend(both);
    findings
}

/// The ledger's memory stalls take in the waits for a CPU that fall in them, which no step tells from others.
pub fn stall(explanation: &Explanation, stalled: Members, namer: &dyn Namer) -> Option<Finding> {
    let (kind, ns) = (
        FindingKind::MemoryStall,
        stalled.ns.min(explanation.episode_ns),
    );
    let is_told = explanation
        .findings
        .iter()
        .any(|finding| finding.kind == kind);
    (!is_told && ns > explanation.episode_ns / 5 && is_loss(ns, explanation)).then(|| {
        let node = Node {
            members: stalled,
            ..Node::new(Key::reclaiming(0), ROOT, 1)
        };
        let steps = vec![Arc::new(paths::step(&node, namer))];
        Finding {
            kind,
            path: Path { ns, steps },
        }
    })
}

fn is_loss(ns: u64, explanation: &Explanation) -> bool {
    ns >= LEAST_LOSS_NS.max(explanation.length_ns / 20)
}

/// A long timer or a long child is what the program asked for.
fn is_alarming(stuck: &Stuck) -> bool {
    !on(&stuck.step, OnKind::Timer) && !on(&stuck.step, OnKind::Child)
}

fn on(step: &Step, kind: OnKind) -> bool {
    step.on.as_ref().is_some_and(|on| on.kind == kind)
}

/// Much of the episodes' time went on something that threads compete for.
fn shortage(explanation: &Explanation, paths: &[Classed]) -> Option<Finding> {
    let steps = explanation
        .paths
        .iter()
        .take(16)
        .flat_map(|path| &path.steps);
    let involved: HashSet<_> = steps.map(|step| step.group.family).collect();
    let is_behind_others = |path: &Path| {
        let others =
            (path.cause().culprits.iter()).filter(|culprit| !involved.contains(&culprit.0.family));
        on(path.cause(), OnKind::Cpu) && others.map(|culprit| culprit.1).sum::<u64>() > path.ns / 2
    };
    // Each kind has the least length of an episode in which anyone would feel it.
    type Fits<'a> = &'a dyn Fn(&Path) -> bool;
    let kinds: [(FindingKind, u64, Fits); 5] = [
        (FindingKind::Throttling, 0, &|path| {
            on(path.cause(), OnKind::Quota)
        }),
        (FindingKind::MemoryStall, 0, &|path| {
            on(path.cause(), OnKind::Memory) && path.cause().group.shortage.is_some()
        }),
        (FindingKind::Contention, 2 * MS, &is_behind_others),
        (FindingKind::Blocking, 4 * MS, &|path| {
            path.steps.iter().any(|step| on(step, OnKind::Lock))
        }),
        (FindingKind::IoStall, 16 * MS, &|path| {
            path.cause().state == Field::Iowait
        }),
    ];
    kinds.into_iter().find_map(|(kind, felt_ns, fits)| {
        let paths = || paths.iter().filter(|(path, _)| fits(path));
        let ns: u64 = paths()
            .flat_map(|(_, ns)| &ns[length_class(felt_ns)..])
            .sum();
        // One busy neighbour, or one other thread at a lock, doubles the time and no more.
        let is_large = ns > explanation.episode_ns / 3 && is_loss(ns, explanation);
        let path = causes(paths().map(|(path, _)| path)).into_iter().next()?;
        is_large.then_some(Finding { kind, path })
    })
}

fn slowness(explanation: &Explanation) -> Option<Finding> {
    let lengths = Some(explanation.lengths).filter(|lengths| lengths.count >= LEAST_EPISODES)?;
    let least_ns = TAIL_NS.max(lengths.p50_ns * TAIL_RATIO);
    // A thread that works throughout has one long episode, and that is no request.
    let is_in_tail = |episode: &&Episode| {
        lengths.count >= LEAST_FOR_TAIL
            && (least_ns..explanation.length_ns / 10 * 9).contains(&episode.ns)
    };
    let judged = |is_cut| {
        let slowest = explanation.slowest.iter();
        slowest.filter(move |it| it.is_cut == is_cut).take(JUDGED)
    };
    let episodes = judged(false).chain(judged(true)).filter(is_in_tail);
    let tail = causes(episodes.clone().flat_map(|episode| &episode.paths))
        .into_iter()
        .next();
    let tail = tail.and_then(|path| {
        let own = episodes.filter(|episode| episode.group.family == path.steps[0].group.family);
        Some((
            FindingKind::Tail(own.map(|episode| episode.ns).max()?),
            path,
        ))
    });
    let usual = || {
        let path = causes(&explanation.paths).into_iter().next()?;
        let is_waiting =
            !matches!(path.cause().state, Field::Run | Field::Runqueue) || path.steps.len() > 1;
        let is_slow =
            lengths.p50_ns >= SLOW_NS && is_waiting && path.ns > explanation.episode_ns / 2;
        is_slow.then_some((FindingKind::Slow, path))
    };
    let (kind, path) = tail.or_else(usual)?;
    Some(Finding { kind, path })
}
