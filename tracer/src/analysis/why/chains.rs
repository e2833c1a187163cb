//! Explains spans of a thread's time: each sleep by the thread that ended it, over the same span, and so on.
//!
//! When many threads wait for one, each of them needs its timeline. So the work goes a hop at a time, and what
//! is asked of one thread is first summed into parts that don't overlap, each with a weight.

use std::cell::OnceCell;

use foldhash::HashMap;
use tracer_common::State;
use tracer_common::call::{Call, SleepKind};

use super::idle::Judge;
use super::tally::Members;
use super::timeline::{Activity, Ending, Line, Sleep, Thread, ThreadId, Timelines};
use super::tree::{Key, Label, NodeId, Tree};
use crate::model::event::Object;
use crate::model::explanation::{End, OnKind};
use crate::model::{Pid, StackId};

/// The most steps that a path has.
pub const MAX_STEPS: usize = 24;
/// The most wakeups that are followed, those within a convoy included.
const MAX_HOPS: usize = 1024;

type Part = (u64, u64);

/// Whose time is wanted, below which step, and for episodes of which class of length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Job {
    pub parent: NodeId,
    pub thread: ThreadId,
    pub class: usize,
}

/// Each part has a weight: the number of selected threads that waited through it.
pub type Jobs = HashMap<Job, Vec<(Part, u64)>>;

pub struct Chains<'a> {
    timelines: &'a Timelines,
    judge: &'a Judge,
    /// For each lock: when it was released to a waiter, and by whom.
    releases: OnceCell<HashMap<(Pid, u64), Line<ThreadId>>>,
}

/// One job's progress.
struct Walk<'a> {
    job: Job,
    thread: &'a Thread,
    weight: u64,
    may_go_on: bool,
    tree: &'a mut Tree,
    next: &'a mut Jobs,
    /// The last step that it took in each state, which spares most lookups.
    last_steps: [Option<(Key, NodeId)>; State::TIMED],
    /// Places in the thread's ticks and in each CPU's line.
    tick_cursor: usize,
    cpu_cursors: Vec<usize>,
}

impl<'a> Chains<'a> {
    pub fn new(timelines: &'a Timelines, judge: &'a Judge) -> Self {
        Self {
            timelines,
            judge,
            releases: OnceCell::new(),
        }
    }

    /// Adds exactly the jobs' time to the tree.
    pub fn explain(&self, mut jobs: Jobs, tree: &mut Tree) {
        let gone = Thread::default();
        for hop in 1.. {
            let mut due: Vec<_> = std::mem::take(&mut jobs).into_iter().collect();
            if due.is_empty() {
                break;
            }
            due.sort_unstable_by_key(|(job, _)| *job);
            for (job, parts) in due {
                let mut walk = Walk {
                    job,
                    thread: self.timelines.get(job.thread).unwrap_or(&gone),
                    weight: 0,
                    may_go_on: hop < MAX_HOPS,
                    tree,
                    next: &mut jobs,
                    last_steps: Default::default(),
                    tick_cursor: 0,
                    cpu_cursors: Vec::new(),
                };
                let (spans, mut cursor) = (&walk.thread.spans, 0);
                for (part, weight) in flatten(parts) {
                    walk.weight = weight;
                    if part.0 < spans.start_ns() {
                        walk.before_its_first_span((part.0, part.1.min(spans.start_ns())));
                    }
                    spans.over(part, &mut cursor, |activity, part| {
                        self.visit(&mut walk, activity, part)
                    });
                }
            }
        }
    }

    #[inline]
    fn visit(&self, walk: &mut Walk, activity: &Activity, part: Part) {
        let key = |state, on| Key::new(walk.thread.family, state, on, None);
        match *activity {
            Activity::Run { .. } => {
                let id = walk.end_at(key(State::RUN, None), part);
                let (ticks, stacks) = (&walk.thread.ticks, &mut walk.tree.node(id).stacks);
                walk.tick_cursor = ticks.after(part.0, walk.tick_cursor.saturating_sub(1));
                for tick in
                    (ticks.0.range(walk.tick_cursor..)).take_while(|tick| tick.start_ns <= part.1)
                {
                    stacks.add(tick.what, walk.weight, || ());
                }
            }
            Activity::Queued { cpu, stack } => {
                let id = walk.end_at(key(State::RUNQUEUE, Some(OnKind::Cpu)), part);
                self.blame(walk, id, cpu as usize, stack, part);
            }
            Activity::Throttled => _ = walk.end_at(key(State::RUNQUEUE, Some(OnKind::Quota)), part),
            Activity::Asleep(ref sleep) => self.sleep(walk, sleep, part),
            Activity::Unknown | Activity::Dead => walk.end_for(End::Missed, part),
        }
    }

    #[inline]
    fn blame(&self, walk: &mut Walk, id: NodeId, cpu: usize, stack: StackId, part: Part) {
        let (ns, weight) = (walk.ns(part), walk.weight);
        let node = walk.tree.node(id);
        node.stacks.add(stack, ns, || ());
        node.objects.add(cpu as u64, ns, || ());
        let Some(holders) = self.timelines.cpus.get(cpu) else {
            return;
        };
        walk.cpu_cursors.resize(self.timelines.cpus.len(), 0);
        holders.over(
            part,
            &mut walk.cpu_cursors[cpu],
            |holder, (from_ns, to_ns)| {
                // A thread that is woken as it goes to sleep still has its CPU for a moment.
                let holder = holder.filter(|&id| id != walk.job.thread);
                if let Some(holder) = holder.and_then(|id| self.timelines.get(id)) {
                    let ns = (to_ns - from_ns) * weight;
                    let members = node.culprits.add(holder.family, ns, Members::default);
                    members
                        .into_iter()
                        .for_each(|members| members.credit(&holder.who, ns));
                }
            },
        );
    }

    #[inline]
    fn sleep(&self, walk: &mut Walk, sleep: &Sleep, part: Part) {
        let is_on_lock = self.judge.is_on_lock(walk.thread, sleep);
        let (key, waker) = step_of(walk.thread, sleep, is_on_lock);
        let releases = || self.releases().get(&(walk.thread.who.pid, sleep.word()));
        let releases = (is_on_lock && key.label == Label::Futex && key.end != Some(End::Missed))
            .then(releases)
            .flatten();
        // The last to release a lock may have held it for only the end of the wait. Each release tells of the time before it.
        let mut from_ns = part.0;
        if let Some(releases) = releases {
            let onward = Key { end: None, ..key };
            for release in releases.0.range(releases.after(from_ns, 0)..) {
                let to_ns = release.start_ns.min(part.1);
                walk.follow(onward, sleep, release.what, (from_ns, to_ns));
                from_ns = to_ns;
                if to_ns == part.1 {
                    return;
                }
            }
        }
        match waker {
            Some(waker) => walk.follow(key, sleep, waker, (from_ns, part.1)),
            None => {
                let (id, ns) = (
                    walk.end_at(key, (from_ns, part.1)),
                    walk.ns((from_ns, part.1)),
                );
                walk.tree.node(id).objects.add(sleep.key, ns, || ());
            }
        }
    }

    fn releases(&self) -> &HashMap<(Pid, u64), Line<ThreadId>> {
        self.releases.get_or_init(|| {
            let mut locks: HashMap<_, Line<ThreadId>> = HashMap::default();
            for (_, thread) in self.timelines.all() {
                for (index, span) in thread.spans.0.iter().enumerate() {
                    if let Activity::Asleep(sleep) = &span.what
                        && let Ending::Thread(what) = sleep.ending
                        && sleep.call.is(SleepKind::Futex)
                        && self.judge.is_on_lock(thread, sleep)
                    {
                        let start_ns = thread.spans.end_ns(index);
                        let line = locks.entry((thread.who.pid, sleep.word())).or_default();
                        line.0.push_back(super::timeline::Span { start_ns, what });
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

impl Walk<'_> {
    #[inline]
    fn ns(&self, (from_ns, to_ns): Part) -> u64 {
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
        id
    }

    #[inline]
    fn end_at(&mut self, key: Key, part: Part) -> NodeId {
        let (id, ns) = (self.step(key, part), self.ns(part));
        self.tree.node(id).own_ns[self.job.class] += ns;
        id
    }

    fn end_for(&mut self, reason: End, part: Part) {
        self.end_at(
            Key::new(self.thread.family, State::UNKNOWN, None, Some(reason)),
            part,
        );
    }

    #[inline]
    fn pass_on(&mut self, parent: NodeId, thread: ThreadId, part: Part) {
        let job = Job {
            parent,
            thread,
            ..self.job
        };
        self.next.entry(job).or_default().push((part, self.weight));
    }

    /// Until a thread is born, its creator stands for it.
    fn before_its_first_span(&mut self, part: Part) {
        match self.thread.birth {
            Some((Some(creator), _)) if self.may_go_on => {
                self.pass_on(self.job.parent, creator, part)
            }
            Some((None, _)) => self.end_for(End::Outside, part),
            _ => self.end_for(End::Forgotten, part),
        }
    }

    #[inline]
    fn follow(&mut self, key: Key, sleep: &Sleep, waker: ThreadId, part: Part) {
        if part.0 == part.1 {
            return;
        }
        let above = self.tree.node(self.job.parent);
        // Threads that queue at one place wake one another in turn. That is one step.
        let is_convoy = match key.label {
            Label::Futex => {
                above.key == key && !sleep.call.has(Call::LOCKS) && key.stack != StackId::default()
            }
            // Nothing tells what such a wait is for, and a queue of processes may wait at several places.
            Label::Poll => {
                Key {
                    stack: key.stack,
                    ..above.key
                } == key
            }
            _ => false,
        };
        if !self.may_go_on || (!is_convoy && above.depth + 1 >= MAX_STEPS) {
            let end = Some(End::TooDeep);
            self.end_at(Key { end, ..key }, part);
        } else if is_convoy {
            self.pass_on(self.job.parent, waker, part);
        } else {
            let (id, ns) = (self.step(key, part), self.ns(part));
            let node = self.tree.node(id);
            node.objects.add(sleep.key, ns, || ());
            match node.key.end {
                Some(_) => node.own_ns[self.job.class] += ns,
                None => self.pass_on(id, waker, part),
            }
        }
    }
}

/// A sleep as a step, and the thread that explains it if one does.
#[inline]
pub fn step_of(thread: &Thread, sleep: &Sleep, is_on_lock: bool) -> (Key, Option<ThreadId>) {
    let kind = sleep.call.kind();
    // An fsync waits for the journal too, and the kernel doesn't call that I/O.
    let state = match sleep.state {
        State::BLOCKED if kind == SleepKind::Sync => State::IOWAIT,
        state => state,
    };
    let timed_out = sleep.ending == Ending::Timer;
    let (on, label) = match kind {
        _ if state == State::STOPPED => (None, Label::None),
        SleepKind::Futex if is_on_lock => (Some(OnKind::Lock), Label::Futex),
        _ if is_on_lock => (Some(OnKind::Lock), Label::Object),
        _ if sleep.object.is_socket() => (Some(OnKind::Socket), Label::Object),
        _ if sleep.object == Object::PIPE => (Some(OnKind::Pipe), Label::Object),
        _ if sleep.object == Object::FILE => (Some(OnKind::File), Label::Object),
        SleepKind::Timer => (Some(OnKind::Timer), Label::Timer),
        SleepKind::Sync => (Some(OnKind::File), Label::Sync),
        SleepKind::PageFault => (Some(OnKind::Memory), Label::PageFault),
        SleepKind::Child => (Some(OnKind::Child), Label::Child),
        _ if timed_out => (Some(OnKind::Timer), Label::Timeout),
        SleepKind::Futex => (Some(OnKind::Other), Label::Futex),
        SleepKind::Poll => (Some(OnKind::Other), Label::Poll),
        SleepKind::ReadWrite | SleepKind::Other => (None, Label::None),
    };
    let explains_itself =
        matches!(state, State::IOWAIT | State::STOPPED) || on == Some(OnKind::Timer);
    let (waker, end) = match sleep.ending {
        _ if explains_itself => (None, None),
        Ending::Thread(id) | Ending::Owner(id) => (Some(id), None),
        Ending::Open => (None, Some(End::StillWaiting)),
        Ending::Deadlock => (None, Some(End::Deadlock)),
        Ending::Timer => (None, Some(End::TimedOut)),
        // A kernel thread does many jobs, and its past says nothing of this one.
        Ending::KernelThread => (None, Some(End::KernelThread)),
        Ending::Outside => (None, Some(End::Outside)),
        Ending::Interrupt if on == Some(OnKind::Socket) => (None, Some(End::Network)),
        Ending::Interrupt => (None, Some(End::Interrupt)),
        Ending::Missed => (None, Some(End::Missed)),
    };
    let key = Key {
        stack: sleep.stack,
        label,
        socket: if on == Some(OnKind::Socket) {
            sleep.key
        } else {
            0
        },
        ..Key::new(thread.family, state, on, end)
    };
    (key, waker)
}

/// The same weight at each instant, in parts that come in order and don't overlap.
fn flatten(parts: Vec<(Part, u64)>) -> Vec<(Part, u64)> {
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
