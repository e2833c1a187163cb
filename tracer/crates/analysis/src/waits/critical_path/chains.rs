//! Explains spans of a thread's time: each sleep by the thread that ended it, over the same span, and so on.

use std::cell::OnceCell;

use foldhash::HashMap;
use tracer_common::State;
use tracer_common::call::SleepKind;

use super::jobs::{Job, Jobs, Lock, Parts, Target};
use super::key::{Key, Label, ROOT};
use super::steps::step_of;
use super::tally::Members;
use super::tree::{Node, Tree};
use super::walk::Walk;
use crate::model::Pid;
use crate::model::event::{NO_DISK, Object};
use crate::model::explanation::{End, OnKind};
use crate::waits::classify::Classifier;
use crate::waits::timeline::{
    Activity, Ending, Line, Owner, Part, Sleep, Span, Thread, ThreadId, Timelines,
};

/// The most wakeups that are followed, those within a convoy included.
const MAX_HOPS: usize = 1024;

fn lock_of(thread: &Thread, sleep: &Sleep) -> Option<Lock> {
    match sleep.object {
        Object::KERNEL_LOCK => Some((Pid(0), sleep.key)),
        _ => (sleep.call.is(SleepKind::Futex)).then(|| (thread.who.pid, sleep.word())),
    }
}

pub struct Chains<'a> {
    timelines: &'a Timelines,
    classifier: &'a Classifier,
    /// For each lock: when it was released to a waiter, and by whom.
    releases: OnceCell<HashMap<Lock, Line<ThreadId>>>,
}

impl<'a> Chains<'a> {
    pub fn new(timelines: &'a Timelines, classifier: &'a Classifier) -> Self {
        Self {
            timelines,
            classifier,
            releases: OnceCell::new(),
        }
    }

    /// Adds exactly the jobs' time to the tree.
    pub fn explain(&self, mut jobs: Jobs, tree: &mut Tree) {
        for hop in 1.. {
            if jobs.is_empty() {
                break;
            }
            for (job, parts) in jobs.take() {
                match job.target {
                    Target::Thread(id) => {
                        self.walk(job, id, parts, hop < MAX_HOPS, tree, &mut jobs)
                    }
                    Target::Lock(lock) => self.divide(job, lock, parts, &mut jobs),
                    Target::Cpu(cpu) => {
                        let holders = self.timelines.cpus.get(cpu as usize);
                        self.blame(holders, Owner::Thread, parts, tree.node(job.parent));
                    }
                    Target::Disk(disk) => {
                        let holders = self
                            .timelines
                            .disks
                            .by_id
                            .get(&disk)
                            .map(|disk| &disk.holders);
                        self.blame(holders, |owner| owner, parts, tree.node(job.parent));
                    }
                }
            }
        }
    }

    fn walk(
        &self,
        job: Job,
        id: ThreadId,
        parts: Parts,
        may_go_on: bool,
        tree: &mut Tree,
        next: &mut Jobs,
    ) {
        let gone = Thread::default();
        let mut walk = Walk {
            job,
            id,
            thread: self.timelines.get(id).unwrap_or(&gone),
            weight: 0,
            may_go_on,
            tree,
            next,
            last_steps: Default::default(),
            tick_cursor: 0,
        };
        let (spans, mut cursor) = (&walk.thread.spans, 0);
        for (part, weight) in parts {
            walk.weight = weight;
            if part.0 < spans.start_ns() {
                walk.before_its_first_span((part.0, part.1.min(spans.start_ns())));
            }
            spans.over(part, &mut cursor, |activity, part, end_ns| {
                self.visit(&mut walk, activity, part, end_ns)
            });
        }
    }

    #[inline]
    fn visit(&self, walk: &mut Walk, activity: &Activity, part: Part, end_ns: u64) {
        let key = |state, on| Key::new(walk.thread.family, state, on, None);
        match *activity {
            Activity::Run { .. } => walk.run(part),
            Activity::Queued { cpu, stack } => {
                let (id, ns) = (
                    walk.end_at(key(State::RUNQUEUE, Some(OnKind::Cpu)), part),
                    walk.ns(part),
                );
                walk.tree.node(id).stacks.add(stack, ns, || ());
                walk.tree.node(id).objects.add(cpu.into(), ns, || ());
                walk.pass_on(id, Target::Cpu(cpu), part);
            }
            Activity::Throttled => _ = walk.end_at(key(State::RUNQUEUE, Some(OnKind::Quota)), part),
            Activity::Asleep(ref sleep) => self.sleep(walk, sleep, part, end_ns),
            Activity::Unknown | Activity::Dead => walk.end_for(End::Missed, part),
        }
    }

    #[inline]
    fn sleep(&self, walk: &mut Walk, sleep: &Sleep, (from_ns, to_ns): Part, end_ns: u64) {
        let is_on_lock = self.classifier.is_on_lock(walk.thread, sleep);
        let (mut key, waker) = step_of(walk.thread, sleep, is_on_lock);
        key.verdict = (walk.job.parent == ROOT).then(|| {
            self.classifier
                .classify(self.timelines, (walk.id, walk.thread), sleep)
        });
        let mut rest = (from_ns, to_ns);
        // The last to release a lock may have held it for only the end of the wait.
        if is_on_lock
            && matches!(key.label, Label::Futex | Label::KernelLock)
            && let Some(lock) = lock_of(walk.thread, sleep)
            && sleep.ending != Ending::Missed
            && let Some(releases) = self.releases().get(&lock)
            && let Some(last) = releases.after(end_ns, 0).checked_sub(1)
        {
            rest.0 = releases.0[last].start_ns.clamp(from_ns, to_ns);
            walk.follow(
                Key { end: None, ..key },
                sleep,
                Target::Lock(lock),
                (from_ns, rest.0),
            );
        }
        match waker {
            _ if rest.0 == rest.1 => {}
            Some(waker) => walk.follow(key, sleep, Target::Thread(waker), rest),
            None if key.state == State::IOWAIT => {
                self.timelines.disks.cut(sleep.disk, rest, |end, part| {
                    // A want of memory is the cause, whoever had the disk.
                    let end = end.filter(|_| sleep.object != Object::MEMORY);
                    let id = walk.end_on(Key { end, ..key }, sleep, part);
                    if end.is_none() && sleep.disk != NO_DISK {
                        walk.pass_on(id, Target::Disk(sleep.disk), part);
                    }
                })
            }
            None => _ = walk.end_on(key, sleep, rest),
        }
    }

    /// Each release tells who held the lock since the one before. No part outlasts the last.
    fn divide(&self, job: Job, lock: Lock, parts: Parts, next: &mut Jobs) {
        let (releases, mut cursor) = (&self.releases()[&lock], 0);
        for ((mut from_ns, to_ns), weight) in parts {
            cursor = releases.after(from_ns, cursor.max(1) - 1);
            for release in releases.0.range(cursor..) {
                let (part, target) = (
                    (from_ns, release.start_ns.min(to_ns)),
                    Target::Thread(release.what),
                );
                next.add(Job { target, ..job }, part, weight);
                from_ns = part.1;
                if from_ns == to_ns {
                    break;
                }
            }
        }
    }

    fn blame<T: Copy>(
        &self,
        holders: Option<&Line<Option<T>>>,
        owner: impl Fn(T) -> Owner,
        parts: Parts,
        node: &mut Node,
    ) {
        let (Some(holders), mut cursor) = (holders, 0) else {
            return;
        };
        for (part, weight) in parts {
            holders.over(part, &mut cursor, |holder, (from_ns, to_ns), _| {
                let ns = (to_ns - from_ns) * weight;
                match holder.map(&owner) {
                    Some(Owner::Thread(id)) => {
                        if let Some(holder) = self.timelines.get(id) {
                            (node.culprits.add(holder.family, ns, Members::default))
                                .credit(&holder.who, ns);
                        }
                    }
                    Some(Owner::Writeback(cgroup)) => _ = node.writeback.add(cgroup, ns, || ()),
                    None => {}
                }
            });
        }
    }

    fn releases(&self) -> &HashMap<Lock, Line<ThreadId>> {
        self.releases.get_or_init(|| {
            let mut locks: HashMap<_, Line<ThreadId>> = HashMap::default();
            for (_, thread) in self.timelines.all() {
                for (index, span) in thread.spans.0.iter().enumerate() {
                    if let Activity::Asleep(sleep) = &span.what
                        && let Ending::Thread(what) = sleep.ending
                        && let Some(lock) = lock_of(thread, sleep)
                        && self.classifier.is_on_lock(thread, sleep)
                    {
                        let start_ns = thread.spans.end_ns(index);
                        let line = locks.entry(lock).or_default();
                        line.0.push_back(Span { start_ns, what });
                    }
                }
            }
            for line in locks.values_mut() {
                line.0
                    .make_contiguous()
                    .sort_by_key(|release| release.start_ns);
            }
            locks
        })
    }
}
