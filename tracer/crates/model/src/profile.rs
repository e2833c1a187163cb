//! Time on and off the CPU, by stack.

use std::collections::HashMap;
use std::hash::Hash;

pub use tracer_common::stacks::Spans;

use super::{Field, Frame, Health, Name, Pid, Tid};

/// A stack's place in its `Stacks`. The default is the empty stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StackId(pub u32);

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Where and when it ended, if that is known.
    pub host: Option<Name>,
    pub end: Option<jiff::Timestamp>,
    pub length_ns: u64,
    pub stacks: Vec<Stack>,
    /// The threads that were asleep at the end, the longest first.
    pub sleepers: Vec<Sleeper>,
    pub health: Health,
    /// Those that were asked for.
    pub states: Vec<Field>,
    pub has_wakers: bool,
    /// Whether each stack is of a whole process, as in dumps. Its `tid` is then the pid.
    pub is_by_process: bool,
}

/// One thread's time in one state, under one stack.
#[derive(Clone, Debug)]
pub struct Stack {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
    /// One of [`Field::STATES`].
    pub state: Field,
    /// For `run`, the count is of samples, and there is no longest.
    pub spans: Spans,
    /// How many samples the time rests on.
    pub samples: u64,
    /// The longest span began before the profile did, and its age is an estimate.
    pub is_estimate: bool,
    /// Outermost first. Time with no stack has one frame, from [`no_stack`](super::no_stack).
    pub frames: Vec<Frame>,
    /// Who ended the sleep, and then their frames. Empty unless that was asked for.
    pub waker: Vec<Frame>,
    /// Whether it is a sleep that did nothing: a kernel thread's, or one that lasted throughout.
    pub is_idle: bool,
}

#[derive(Clone, Debug)]
pub struct Sleeper {
    pub pid: Pid,
    pub tid: Tid,
    pub comm: Name,
    pub state: Field,
    pub age_ns: u64,
    pub is_estimate: bool,
    /// The address that it waits on, if it is in `futex`.
    pub futex: Option<u64>,
    pub frames: Vec<Frame>,
}

impl Profile {
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        let own = self
            .stacks
            .iter()
            .flat_map(|it| it.frames.iter().chain(&it.waker));
        own.chain(self.sleepers.iter().flat_map(|sleeper| &sleeper.frames))
    }

    /// Makes each frame's line a part of its name, so that formats which have only names tell lines apart.
    pub fn name_lines(&mut self) {
        let mut renamed: HashMap<Frame, Frame> = HashMap::new();
        for frame in
            (self.stacks.iter_mut()).flat_map(|it| it.frames.iter_mut().chain(&mut it.waker))
        {
            let with_line = renamed.entry(frame.clone());
            *frame = with_line
                .or_insert_with(|| frame.to_string().into())
                .clone();
        }
    }

    /// Sums the stacks that have the same key, the most time first. Each sum comes with its stacks.
    pub fn merged<'a, K: Eq + Hash>(
        &'a self,
        key: impl Fn(&'a Stack) -> K,
    ) -> Vec<(Spans, Vec<&'a Stack>)> {
        let mut sums: HashMap<K, (Spans, Vec<&Stack>)> = HashMap::new();
        for stack in &self.stacks {
            let (spans, members) = sums.entry(key(stack)).or_default();
            spans.add(stack.spans);
            members.push(stack);
        }
        let mut sums: Vec<_> = sums.into_values().collect();
        sums.sort_by_key(|(spans, members)| {
            (
                std::cmp::Reverse(spans.ns),
                members[0].tid,
                &members[0].frames,
            )
        });
        sums
    }
}

impl Stack {
    /// With no time yet.
    pub fn new((pid, tid, comm): (Pid, Tid, Name), state: Field, frames: Vec<Frame>) -> Self {
        Self {
            pid,
            tid,
            comm,
            state,
            spans: Spans::default(),
            samples: 0,
            is_estimate: false,
            frames,
            waker: Vec::new(),
            is_idle: false,
        }
    }

    /// The name, the state and the frames, from the root down.
    pub fn own_path(&self) -> impl Iterator<Item = &str> {
        [&*self.comm, self.state.word()]
            .into_iter()
            .chain(self.frames.iter().map(|frame| &**frame))
    }

    /// What goes below those: the waker's frames, going back out.
    fn wakers_path(&self) -> impl Iterator<Item = &str> {
        self.waker.iter().rev().map(|frame| &**frame)
    }

    /// Both, with the divider that other tools' flame graphs know.
    pub fn path(&self) -> Vec<&str> {
        let divider = (!self.waker.is_empty()).then_some("--");
        self.own_path()
            .chain(divider)
            .chain(self.wakers_path())
            .collect()
    }
}

/// Shares a total among spans in proportion to their times, to the nanosecond.
pub fn scale<'a>(all: impl Iterator<Item = &'a mut Spans>, mut total_ns: u64) {
    let all: Vec<_> = all.collect();
    let mut sum_ns: u128 = all.iter().map(|spans| u128::from(spans.ns)).sum();
    for spans in all {
        let share_ns = (u128::from(spans.ns) * u128::from(total_ns) / sum_ns.max(1)) as u64;
        (sum_ns, total_ns, spans.ns) =
            (sum_ns - u128::from(spans.ns), total_ns - share_ns, share_ns);
    }
}
