//! `why`: counts a set of episodes, and keeps its slowest with their own paths.

use std::cmp::Reverse;
use std::rc::Rc;

use super::critical_path::{Chains, Jobs, Tree};
use super::lengths::Distribution;
use super::segment::Episode;
use super::timeline::Thread;
use crate::model::event::Who;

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

impl Kept {
    pub fn new(episode: Episode, thread: &Thread, paths: OwnPaths) -> Self {
        Self {
            episode,
            who: thread.who.clone(),
            family: thread.family,
            paths,
        }
    }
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
    pub fn ask(&self, episode: &Episode, jobs: &mut Jobs) -> u64 {
        let rest = (self.to_ns.max(episode.from_ns), episode.to_ns);
        jobs.add_episode(episode, rest);
        rest.1 - rest.0
    }

    pub fn complete(&mut self, episode: &Episode, chains: &Chains) {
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
    pub slowest: [Vec<Kept>; 2],
}

impl Counted {
    /// Keeps it if it is among the `room` slowest of its sort.
    #[inline]
    pub fn offer(&mut self, episode: Episode, room: usize, kept: impl FnOnce() -> Kept) {
        let order = |it: &Episode| (Reverse(it.ns()), it.from_ns, it.thread, it.request);
        let slowest = &mut self.slowest[usize::from(episode.is_cut())];
        let is_before = |other: &Kept| order(&other.episode) <= order(&episode);
        if !slowest.get(room - 1).is_some_and(is_before) {
            slowest.insert(slowest.partition_point(is_before), kept());
            slowest.truncate(room);
        }
    }

    /// Follows the paths of those that are kept, while their events are.
    pub fn complete(&mut self, chains: &Chains) {
        for kept in self.slowest.iter_mut().flatten() {
            kept.paths.complete(&kept.episode, chains);
        }
    }

    pub fn into_slowest(self) -> Vec<Kept> {
        let mut all: Vec<_> = self.slowest.into_iter().flatten().collect();
        all.sort_by_key(|it| (Reverse(it.episode.ns()), it.episode.from_ns));
        all
    }
}
