//! `why`: sums the selected threads' episodes and idle waits, and keeps the slowest episodes with their own paths.

use std::cmp::Reverse;
use std::hash::Hash;
use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;

use super::background::{Role, Roles, is_notable};
use super::classify::{Classifier, Fresh, WaitStack};
use super::critical_path::{Chains, Jobs, Members, Tree};
use super::lengths::Distribution;
use super::segment::{Cutter, Episode, Piece};
use super::timeline::{Thread, ThreadId, Timelines};
use crate::model::event::Who;
use crate::model::{StackId, Verdict};
use crate::thresholds::waits::CHORE_NS;

/// A later event can change a thread's last spans.
const UNSETTLED_SPANS: usize = 6;
/// How many families, and how many of their idle stacks, are told apart.
const MAX_SUMS: usize = 4096;
/// Roles past this many are taken as one.
const MAX_ROLES: usize = 256;
/// The diagnosis rests on this many of the slowest episodes that were seen whole, and as many that were cut, however many are shown.
/// The two are kept apart, since each thread that is always busy has one that is cut and as long as the watch.
pub const JUDGED: usize = 5;

/// An episode that may be shown.
pub struct Kept {
    pub episode: Episode,
    pub who: Rc<Who>,
    pub family: u64,
    pub paths: OwnPaths,
}

/// One episode's paths, as far as they have been followed.
#[derive(Default)]
pub struct OwnPaths {
    pub tree: Option<Box<Tree>>,
    to_ns: u64,
}

impl OwnPaths {
    /// Asks for the rest of the episode to be explained, and returns its length.
    #[inline]
    fn ask(&self, episode: &Episode, jobs: &mut Jobs) -> u64 {
        let rest = (self.to_ns.max(episode.from_ns), episode.to_ns);
        jobs.add_episode(episode.thread, episode.ns(), rest);
        rest.1 - rest.0
    }

    fn complete(&mut self, episode: &Episode, chains: &Chains) {
        let mut jobs = Jobs::default();
        if self.ask(episode, &mut jobs) > 0 {
            let tree = self.tree.get_or_insert_with(|| Tree::with_lanes().into());
            chains.explain(jobs, tree);
            self.to_ns = episode.to_ns;
        }
    }
}

/// The episodes of one role, or those that count.
#[derive(Default)]
pub struct Counted {
    pub lengths: Distribution,
    /// Those that were seen whole, and those that were cut. The slowest is first.
    slowest: [Vec<Kept>; 2],
}

impl Counted {
    /// Keeps it if it is among the `room` slowest of its sort.
    #[inline]
    fn offer(&mut self, episode: Episode, room: usize, kept: impl FnOnce() -> Kept) {
        let order = |it: &Episode| (Reverse(it.ns()), it.from_ns, it.thread);
        let slowest = &mut self.slowest[usize::from(episode.is_cut())];
        let is_before = |other: &Kept| order(&other.episode) <= order(&episode);
        if !slowest.get(room - 1).is_some_and(is_before) {
            slowest.insert(slowest.partition_point(is_before), kept());
            slowest.truncate(room);
        }
    }

    pub fn into_slowest(self) -> Vec<Kept> {
        let mut all: Vec<_> = self.slowest.into_iter().flatten().collect();
        all.sort_by_key(|it| (Reverse(it.episode.ns()), it.episode.from_ns));
        all
    }
}

/// How far one thread's timeline has been taken.
#[derive(Default)]
struct Progress {
    settled_ns: u64,
    cutter: Cutter,
    /// Of its open episode.
    paths: OwnPaths,
}

#[derive(Default)]
pub struct Totals {
    pub tree: Tree,
    /// By family, stack and verdict.
    pub idle: HashMap<Option<(u64, StackId, Verdict)>, Members>,
    /// Each family's time in episodes.
    pub subjects: HashMap<u64, Members>,
    pub episode_ns: u64,
    pub idle_ns: u64,
    pub unknown_ns: u64,
    roles: Roles,
    by_role: HashMap<Role, Counted>,
    /// How many of the slowest episodes of each sort are kept.
    room: usize,
    progress: HashMap<ThreadId, Progress>,
}

impl Totals {
    pub fn new(shown: usize) -> Self {
        Self {
            room: shown.max(JUDGED),
            ..Self::default()
        }
    }

    /// The spans of each selected thread that have not been taken, and that can be.
    pub fn fresh(&self, timelines: &Timelines, is_final: bool) -> Vec<(ThreadId, Range<usize>)> {
        let of = |(id, thread): (ThreadId, &Thread)| {
            let settled_ns = self.progress.get(&id).map_or(0, |it| it.settled_ns);
            let first = thread.spans.after(settled_ns.max(timelines.start_ns), 0);
            let is_whole = is_final || thread.is_dead();
            let unsettled = if is_whole { 0 } else { UNSETTLED_SPANS };
            let end = thread.spans.0.len().saturating_sub(unsettled);
            (id, first.saturating_sub(1)..end)
        };
        timelines.selected().map(of).collect()
    }

    /// Takes the fresh spans up to `end_ns`. If that is final, it ends every episode.
    pub fn settle(
        &mut self,
        (timelines, classifier): (&Timelines, &Classifier),
        fresh: &Fresh,
        (end_ns, is_final): (u64, bool),
    ) {
        let (chains, mut jobs) = (Chains::new(timelines, classifier), Jobs::default());
        for (id, range) in fresh {
            let Some(thread) = timelines.get(*id) else {
                continue;
            };
            let role = Role::of((*id, thread), classifier);
            let mut progress = self.progress.remove(id).unwrap_or_default();
            let Progress {
                settled_ns,
                cutter,
                paths,
            } = &mut progress;
            credit(&mut self.subjects, thread.family, &thread.who, 0);
            let from_ns = timelines.start_ns.max(*settled_ns);
            let last = range.clone().last();
            *settled_ns = last.map_or(from_ns, |last| {
                thread
                    .spans
                    .end_ns(last)
                    .clamp(from_ns, end_ns.max(from_ns))
            });
            let mut take = |piece: Piece| self.add((role, thread), piece, paths, &mut jobs);
            cutter.cut(
                (timelines, classifier),
                (*id, thread),
                (from_ns, *settled_ns),
                &mut take,
            );
            if is_final {
                cutter.finish(take);
            } else if let Some(open) = cutter.open.filter(|open| open.ns() > CHORE_NS) {
                // Its past may be forgotten before it ends.
                self.episode_ns += paths.ask(&open, &mut jobs);
                paths.complete(&open, &chains);
            }
            self.progress.insert(*id, progress);
        }
        chains.explain(jobs, &mut self.tree);
        self.roles.credit_handovers(timelines, classifier);
        let counted = self.by_role.values_mut();
        for kept in counted.flat_map(|counted| counted.slowest.iter_mut().flatten()) {
            kept.paths.complete(&kept.episode, &chains);
        }
        timelines.drop_forgotten(&mut self.progress);
    }

    #[inline]
    fn add(
        &mut self,
        (role, thread): (Role, &Thread),
        piece: Piece,
        paths: &mut OwnPaths,
        jobs: &mut Jobs,
    ) {
        self.roles.add(role, thread, &piece);
        match piece {
            Piece::Unknown(ns) => self.unknown_ns += ns,
            Piece::Idle {
                sleep, verdict, ns, ..
            } => {
                let key = (thread.family, WaitStack::of(thread, sleep).stack, verdict);
                credit(&mut self.idle, Some(key), &thread.who, ns);
                self.idle_ns += ns;
            }
            Piece::Episode(episode) => {
                let paths = std::mem::take(paths);
                self.episode_ns += paths.ask(&episode, jobs);
                credit(&mut self.subjects, thread.family, &thread.who, episode.ns());
                let counted = entry_within(&mut self.by_role, role, MAX_ROLES);
                counted.lengths.add(episode.ns());
                counted.offer(episode, self.room, || Kept {
                    episode,
                    who: thread.who.clone(),
                    family: thread.family,
                    paths,
                });
            }
        }
    }

    /// Those of all roles but the helpers, and the helpers' notable ones.
    pub fn take_counted(&mut self) -> Counted {
        let (mut all, mut of_helpers) = (Counted::default(), Vec::new());
        for (role, Counted { lengths, slowest }) in self.by_role.drain() {
            if self.roles.is_helper(role, |_| true) {
                let judged = |sort: Vec<Kept>| sort.into_iter().take(JUDGED);
                of_helpers.extend(slowest.into_iter().flat_map(judged));
            } else {
                all.lengths.join(&lengths);
                for kept in slowest.into_iter().flatten() {
                    all.offer(kept.episode, self.room, || kept);
                }
            }
        }
        let usual_ns = all.lengths.lengths().p50_ns;
        for kept in of_helpers {
            if is_notable(&kept.episode) && kept.episode.ns() >= 2 * usual_ns {
                all.lengths.add(kept.episode.ns());
                all.offer(kept.episode, self.room, || kept);
            }
        }
        all
    }
}

#[inline]
fn credit<K: Default + Eq + Hash>(sums: &mut HashMap<K, Members>, key: K, who: &Rc<Who>, ns: u64) {
    entry_within(sums, key, MAX_SUMS).credit(who, ns);
}

/// When there are `most` keys, the later ones share one.
#[inline]
fn entry_within<K: Default + Eq + Hash, V: Default>(
    map: &mut HashMap<K, V>,
    key: K,
    most: usize,
) -> &mut V {
    let has_room = map.len() < most || map.contains_key(&key);
    (map.entry(if has_room { key } else { K::default() })).or_default()
}
