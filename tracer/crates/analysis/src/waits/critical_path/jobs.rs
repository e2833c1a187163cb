//! The time that is still to be explained.
//!
//! When many threads wait for one, each of them needs its timeline. So the work goes a hop at a time, and what
//! is asked of one thread is first summed into parts that don't overlap, each with a weight.

use foldhash::HashMap;

use super::key::{NodeId, ROOT};
use crate::model::Pid;
use crate::model::event::DiskId;
use crate::model::explanation::length_class;
use crate::waits::segment::Episode;
use crate::waits::timeline::{ExchangeId, Part, ThreadId};

/// Whose time is wanted, below which step, and for episodes of which class of length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    pub parent: NodeId,
    pub target: Target,
    pub class: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Target {
    Thread(ThreadId),
    /// A thread for which requests were queued.
    Worker(ThreadId),
    /// A thread that held what was wanted while it waited for its own client.
    Holder(ThreadId),
    /// A thread that was kept from a CPU in a collection of garbage.
    Collector(ThreadId),
    /// Whoever ended the sleep that this thread left at `woke_ns`.
    AheadOf {
        thread: ThreadId,
        woke_ns: u64,
    },
    Request(ExchangeId),
    /// Each of its holders in turn.
    Lock(Lock),
    /// The same. They are the step's culprits, and no steps of their own.
    Cpu(u32),
    Disk(DiskId),
}

/// A process, and a futex's word in it. A lock in the kernel is in none.
pub type Lock = (Pid, u64);

/// Each part has a weight: the number of episodes that waited through it.
pub type Parts = Vec<(Part, u64)>;

#[derive(Default)]
pub struct Jobs(HashMap<Job, Parts>);

impl Jobs {
    #[inline]
    pub fn add(&mut self, job: Job, part: Part, weight: u64) {
        if part.0 < part.1 {
            self.0.entry(job).or_default().push((part, weight));
        }
    }

    /// Asks for a part of an episode.
    #[inline]
    pub fn add_episode(&mut self, episode: &Episode, part: Part) {
        let job = Job {
            parent: ROOT,
            target: (episode.request).map_or(Target::Thread(episode.thread), Target::Request),
            class: length_class(episode.ns()),
        };
        self.add(job, part, 1);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// In a fixed order, so that an answer doesn't depend on a hash map's.
    pub fn take(&mut self) -> impl Iterator<Item = (Job, Parts)> + use<> {
        let mut due: Vec<_> = self.0.drain().collect();
        due.sort_unstable_by_key(|(job, _)| *job);
        due.into_iter().map(|(job, parts)| (job, flatten(parts)))
    }
}

/// The same weight at each instant, in parts that come in order and don't overlap.
fn flatten(parts: Parts) -> Parts {
    if parts.is_sorted_by(|a, b| a.0.1 <= b.0.0) {
        return parts;
    }
    let edges = parts.iter().flat_map(|&((from_ns, to_ns), weight)| {
        [(from_ns, weight), (to_ns, weight.wrapping_neg())]
    });
    let mut edges: Vec<_> = edges.collect();
    edges.sort_by_key(|edge| edge.0);
    let mut weight = 0_u64;
    let between = edges.windows(2).filter_map(|pair| {
        weight = weight.wrapping_add(pair[0].1);
        (pair[0].0 < pair[1].0 && weight != 0).then_some(((pair[0].0, pair[1].0), weight))
    });
    between.collect()
}
