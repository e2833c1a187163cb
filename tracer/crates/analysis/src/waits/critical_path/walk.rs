//! Adds the parts of one thread's time to the tree, as steps.

use tracer_common::State;

use super::jobs::{Job, Jobs, Target};
use super::key::{Key, NodeId};
use super::tree::Tree;
use crate::model::explanation::End;
use crate::waits::timeline::{Part, Thread, ThreadId};

/// The most steps that a path has.
const MAX_STEPS: usize = 24;

/// One job's progress.
pub struct Walk<'a> {
    pub job: Job,
    pub id: ThreadId,
    pub thread: &'a Thread,
    pub weight: u64,
    pub may_go_on: bool,
    pub tree: &'a mut Tree,
    pub next: &'a mut Jobs,
    /// The last step that it took in each state, which spares most lookups.
    pub last_steps: [Option<(Key, NodeId)>; State::TIMED],
    /// A place in the thread's ticks.
    pub tick_cursor: usize,
}

impl Walk<'_> {
    #[inline]
    pub fn ns(&self, (from_ns, to_ns): Part) -> u64 {
        (to_ns - from_ns) * self.weight
    }

    #[inline]
    fn step(&mut self, key: Key, part: Part) -> NodeId {
        let id = match &mut self.last_steps[key.state.index()] {
            Some((last, id)) if *last == key => *id,
            last => last.insert((key, self.tree.child(self.job.parent, key))).1,
        };
        let ns = self.ns(part);
        self.tree.node(id).members.credit(&self.thread.who, ns);
        if let Some(lanes) = &mut self.tree.lanes {
            lanes.add(
                (self.id, self.thread),
                (id, self.tree.nodes[id as usize].depth),
                part,
            );
        }
        id
    }

    #[inline]
    pub fn end_at(&mut self, key: Key, part: Part) -> NodeId {
        let (id, ns) = (self.step(key, part), self.ns(part));
        self.tree.node(id).own_ns[self.job.class] += ns;
        id
    }

    /// Takes these steps, each below the one before, and ends at the last.
    pub fn end_through(&mut self, keys: &[Key], part: Part) -> NodeId {
        let parent = self.job.parent;
        for &key in keys {
            self.job.parent = self.step(key, part);
            self.last_steps = Default::default();
        }
        let (id, ns) = (
            std::mem::replace(&mut self.job.parent, parent),
            self.ns(part),
        );
        self.tree.node(id).own_ns[self.job.class] += ns;
        id
    }

    #[inline]
    pub fn end_on(&mut self, key: Key, object: u64, part: Part) -> NodeId {
        let (id, ns) = (self.end_at(key, part), self.ns(part));
        self.tree.node(id).objects.add(object, ns, || ());
        id
    }

    /// Memory stalls are a step of their own. Each step has the samples that were taken in it.
    #[inline]
    pub fn run(&mut self, part: Part) {
        let (thread, mut ids) = (self.thread, [None; 2]);
        thread.stalls.cut(part, |is_stalled, part| {
            let key = match is_stalled {
                true => Key::reclaiming(thread.family),
                false => Key::new(thread.family, State::RUN, None, None),
            };
            ids[usize::from(is_stalled)] = Some(self.end_at(key, part));
        });
        self.tick_cursor = thread
            .ticks
            .after(part.0, self.tick_cursor.saturating_sub(1));
        let ticks = thread.ticks.0.range(self.tick_cursor..);
        for tick in ticks.take_while(|tick| tick.start_ns <= part.1) {
            let (stack, is_stalled) = tick.what;
            if let Some(id) = ids[usize::from(is_stalled)] {
                self.tree.node(id).stacks.add(stack, self.weight, || ());
            }
        }
    }

    pub fn end_for(&mut self, reason: End, part: Part) {
        self.end_at(
            Key::new(self.thread.family, State::UNKNOWN, None, Some(reason)),
            part,
        );
    }

    #[inline]
    pub fn pass_on(&mut self, parent: NodeId, target: Target, part: Part) {
        let job = Job {
            parent,
            target,
            ..self.job
        };
        self.next.add(job, part, self.weight);
    }

    /// Until a thread is born, its creator stands for it.
    pub fn before_its_first_span(&mut self, part: Part) {
        match self.thread.birth {
            Some((Some(creator), _)) if self.may_go_on => {
                self.pass_on(self.job.parent, Target::Thread(creator), part)
            }
            Some((None, _)) => self.end_for(End::Outside, part),
            _ => self.end_for(End::Forgotten, part),
        }
    }

    #[inline]
    pub fn follow(&mut self, key: Key, object: u64, waker: Target, part: Part) {
        if part.0 == part.1 {
            return;
        }
        if !self.may_go_on || self.tree.node(self.job.parent).depth + 1 >= MAX_STEPS {
            let end = Some(End::TooDeep);
            self.end_at(Key { end, ..key }, part);
        } else {
            let (id, ns) = (self.step(key, part), self.ns(part));
            let node = self.tree.node(id);
            node.objects.add(object, ns, || ());
            match node.key.end {
                Some(_) => node.own_ns[self.job.class] += ns,
                None => self.pass_on(id, waker, part),
            }
        }
    }
}
