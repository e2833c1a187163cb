//! The threads whose waits have not ended, who holds their locks, and the cycles among them.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use tracer_common::call::{Call, SleepKind};

use super::classify::Classifier;
use super::critical_path::{Members, Node, ROOT, naming, step_of};
use super::timeline::{Ending, Thread, ThreadId, Timelines};
use crate::model::event::{Hold, Namer};
use crate::model::explanation::Stuck;
use crate::model::{Pid, StackId, Threads, Tid};
use crate::thresholds::waits::STUCK_NS;

/// Those of `threads` that may be waiting for a lock whose owner can be read.
pub fn lock_waiters<'a>(threads: impl Iterator<Item = &'a Thread>) -> Vec<(Pid, Tid)> {
    let waiters = threads.filter(|thread| {
        thread
            .unended_sleep()
            .is_some_and(|(sleep, _)| sleep.call.is(SleepKind::Futex))
    });
    waiters
        .map(|thread| (thread.who.pid, thread.who.tid))
        .collect()
}

/// A thread whose wait has not ended, before it has names.
pub struct Waiter {
    node: Node,
    ns: u64,
    owner: Option<Threads>,
}

impl Waiter {
    pub fn stack(&self) -> StackId {
        self.node.key.stack
    }

    pub fn named(&self, namer: &dyn Namer) -> Stuck {
        Stuck {
            step: naming::step(&self.node, namer),
            ns: self.ns,
            owner: self.owner.clone(),
        }
    }
}

/// Who holds what, by waiter.
#[derive(Default)]
pub struct Owners {
    owners: HashMap<ThreadId, ThreadId>,
    cycles: Vec<Vec<ThreadId>>,
}

impl Owners {
    /// Ends each waiter's open sleep at its lock's owner, or in a deadlock.
    pub fn apply(timelines: &mut Timelines, holds: &[Hold]) -> Self {
        let id = |tid: Tid| timelines.by_tid.get(&tid.0).copied();
        // The locks were read after the last event, and a thread may have gone on to another wait by then.
        let pair = |hold: &Hold| {
            let waiter = id(hold.waiter)?;
            let (sleep, _) = timelines.get(waiter)?.unended_sleep()?;
            (sleep.key == hold.key).then_some((waiter, id(hold.owner)?))
        };
        let owners: HashMap<_, _> = holds.iter().filter_map(pair).collect();
        let certain = holds.iter().filter(|hold| hold.is_certain);
        let certain: HashSet<_> = certain.filter_map(pair).map(|pair| pair.0).collect();

        let mut endings: HashMap<_, _> = (owners.iter())
            .map(|(&waiter, &owner)| (waiter, Ending::Owner(owner)))
            .collect();
        let mut proved = Vec::new();
        for cycle in cycles(&owners) {
            let is_proved = cycle.iter().all(|id| certain.contains(id));
            let ending = if is_proved {
                Ending::Deadlock
            } else {
                Ending::Open
            };
            endings.extend(cycle.iter().map(|&id| (id, ending)));
            proved.extend(is_proved.then_some(cycle));
        }
        for (id, ending) in endings {
            if let Some(sleep) = timelines.get_mut(id).and_then(Thread::open_sleep) {
                (sleep.ending, sleep.call) = (ending, sleep.call.with(Call::LOCKS));
            }
        }
        Self {
            owners,
            cycles: proved,
        }
    }

    fn describe(
        &self,
        timelines: &Timelines,
        classifier: &Classifier,
        id: ThreadId,
        end_ns: u64,
    ) -> Option<Waiter> {
        let group = |thread: &Thread| Members::of(&thread.who);
        let thread = timelines.get(id)?;
        let (sleep, since_ns) = thread.unended_sleep()?;
        let mut node = Node::new(step_of(classifier, thread, sleep).0, ROOT, 1);
        node.key.verdict = Some(classifier.classify(timelines, (id, thread), sleep));
        node.members = group(thread);
        node.objects.add(sleep.key, 1, || ());
        let owner = self.owners.get(&id).and_then(|&owner| timelines.get(owner));
        Some(Waiter {
            node,
            ns: end_ns.saturating_sub(since_ns),
            owner: owner.map(|owner| group(owner).group(owner.family)),
        })
    }

    /// The longest first.
    pub fn stuck(
        &self,
        timelines: &Timelines,
        classifier: &Classifier,
        end_ns: u64,
        namer: &dyn Namer,
    ) -> Vec<Stuck> {
        let is_stuck = |&(id, thread): &(ThreadId, &Thread)| {
            thread.unended_sleep().is_some_and(|(sleep, since_ns)| {
                since_ns + STUCK_NS <= end_ns
                    && sleep.ending != Ending::Deadlock
                    && !classifier
                        .classify(timelines, (id, thread), sleep)
                        .is_idle()
            })
        };
        let stuck = timelines.selected().filter(is_stuck);
        let stuck = stuck.filter_map(|(id, _)| self.describe(timelines, classifier, id, end_ns));
        let mut stuck: Vec<_> = stuck.map(|waiter| waiter.named(namer)).collect();
        stuck.sort_by_key(|stuck| (Reverse(stuck.ns), stuck.step.group.tid));
        stuck
    }

    /// Each one's threads, in the order of its cycle.
    pub fn deadlocks(
        &self,
        timelines: &Timelines,
        classifier: &Classifier,
        end_ns: u64,
    ) -> Vec<Vec<Waiter>> {
        let describe = |&id: &ThreadId| self.describe(timelines, classifier, id, end_ns);
        (self.cycles.iter())
            .map(|ids| ids.iter().filter_map(describe).collect())
            .collect()
    }
}

/// Each thread waits for at most one other, so a walk from it either ends or comes round.
fn cycles(owners: &HashMap<ThreadId, ThreadId>) -> Vec<Vec<ThreadId>> {
    let mut starts: Vec<_> = owners.keys().copied().collect();
    starts.sort_unstable();
    let (mut seen, mut cycles) = (HashSet::default(), Vec::new());
    for start in starts {
        let (mut walk, mut at) = (Vec::new(), Some(start));
        while let Some(id) = at.filter(|&id| seen.insert(id)) {
            walk.push(id);
            at = owners.get(&id).copied();
        }
        if let Some(first) = walk.iter().position(|&id| Some(id) == at) {
            cycles.push(walk.split_off(first));
        }
    }
    cycles
}
