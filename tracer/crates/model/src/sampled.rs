//! What `run --profile` found on the CPUs, in an interval or in several.

use foldhash::HashMap;

use super::{Cgroup, Field, Frame, Layer, Name, Pid, Profile, Spans, Stack, Symbol, Tid, frame};

/// A stack keeps this many of its innermost frames.
pub const MAX_DEPTH: usize = 1024;
/// A sum that has this many frames in all keeps only the place of each new stack. With twice as many, it drops that too.
pub const MAX_FRAMES: usize = 1 << 22;
/// A stack takes about as much room as this many frames do.
const FRAMES_PER_STACK: usize = 16;
const NO_ROOM: &str = "[no room for its callers]";

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SampledStack {
    pub pid: Pid,
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    /// Functions, outermost first.
    pub frames: Vec<Name>,
    /// How many of the last are the kernel's.
    pub kernel_frames: usize,
    /// Which of them tells most. See [`frame::place`].
    pub place: Option<usize>,
}

impl SampledStack {
    /// The same process, with these frames.
    pub fn with_frames(&self, frames: &[Frame]) -> Self {
        let frames = &frames[frames.len().saturating_sub(MAX_DEPTH)..];
        let place = frame::place(frames, 1).first().copied();
        let is_in_kernel = |frame: &&Frame| frame.layer() == Layer::Kernel;
        Self {
            frames: frames.iter().map(Frame::function).cloned().collect(),
            kernel_frames: frames.iter().rev().take_while(is_in_kernel).count(),
            place: place.and_then(|place| frames.iter().rposition(|it| it == place)),
            ..self.clone()
        }
    }

    /// The function that its time is put down to: the program's innermost, if that has a name.
    pub fn function(&self) -> Option<&Name> {
        self.place
            .and_then(|at| self.frames.get(at))
            .or(self.frames.last())
    }

    /// The room that it takes, in frames.
    pub fn size(&self) -> usize {
        FRAMES_PER_STACK + self.frames.len()
    }

    /// Its program and its function, and no more.
    pub fn abridged(&self) -> Self {
        let frames = [NO_ROOM.into()].into_iter().chain(self.function().cloned());
        Self {
            comm: self.comm.clone(),
            frames: frames.collect(),
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sampled {
    /// Of the intervals that were sampled.
    pub length_ns: u64,
    /// The count is of samples.
    stacks: HashMap<SampledStack, Spans>,
    size: usize,
}

impl Sampled {
    pub fn new(length_ns: u64) -> Self {
        Self {
            length_ns,
            ..Self::default()
        }
    }

    pub fn add(&mut self, stack: SampledStack, ns: u64, count: u64) {
        let stack = match self.size / MAX_FRAMES {
            0 => stack,
            _ if self.stacks.contains_key(&stack) => stack,
            1 => stack.abridged(),
            _ => SampledStack::default().abridged(),
        };
        let size = stack.size();
        let sum = self.stacks.entry(stack).or_insert_with(|| {
            self.size += size;
            Spans::default()
        });
        (sum.ns, sum.count) = (sum.ns.saturating_add(ns), sum.count.saturating_add(count));
    }

    pub fn sum(sum: &mut Option<Box<Self>>, later: Option<Box<Self>>) {
        let Some(later) = later else { return };
        let sum = sum.get_or_insert_default();
        sum.length_ns = sum.length_ns.saturating_add(later.length_ns);
        for (stack, spans) in later.stacks {
            sum.add(stack, spans.ns, spans.count);
        }
    }

    /// In no order.
    pub fn stacks(&self) -> impl Iterator<Item = (&SampledStack, Spans)> + Clone {
        self.stacks.iter().map(|(stack, spans)| (stack, *spans))
    }

    pub fn retain(&mut self, passes: impl Fn(&SampledStack) -> bool) {
        self.stacks.retain(|stack, _| passes(stack));
    }

    /// With the frames in user space, and with the kernel's, as asked.
    pub fn profile(&self, with_user: bool, with_kernel: bool) -> Profile {
        let mut frames: HashMap<(&Name, Layer), Frame> = HashMap::default();
        let mut all = Vec::from_iter(self.stacks());
        all.sort_unstable_by_key(|it| it.0);
        let stacks = all.into_iter().map(|(stack, spans)| {
            let (user, kernel) = (stack.frames).split_at(stack.frames.len() - stack.kernel_frames);
            let user = user
                .iter()
                .filter(|_| with_user)
                .map(|it| (it, Layer::Program));
            let kernel = kernel
                .iter()
                .filter(|_| with_kernel)
                .map(|it| (it, Layer::Kernel));
            let own = user.chain(kernel).map(|(name, layer)| {
                let new = || {
                    Frame::from(Symbol {
                        name: name.clone(),
                        layer,
                        ..Symbol::default()
                    })
                };
                frames.entry((name, layer)).or_insert_with(new).clone()
            });
            let who = (stack.pid, Tid(stack.pid.0), stack.comm.clone());
            Stack {
                spans,
                samples: spans.count,
                ..Stack::new(who, Field::Run, own.collect())
            }
        });
        Profile {
            length_ns: self.length_ns,
            stacks: stacks.collect(),
            states: vec![Field::Run],
            is_by_process: true,
            ..Profile::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_sum_keeps_all_the_time_and_the_function_of_each_new_stack() {
        let (mut sum, caller) = (Sampled::default(), Name::from("main"));
        let count = (MAX_FRAMES / MAX_DEPTH + 100) as u32;
        for pid in 0..count {
            let mut frames = vec![caller.clone(); MAX_DEPTH];
            frames[MAX_DEPTH - 1] = "hot".into();
            sum.add(
                SampledStack {
                    pid: Pid(pid),
                    frames,
                    ..SampledStack::default()
                },
                10,
                1,
            );
        }
        assert!(sum.stacks().count() < count as usize - 100);
        assert!(
            sum.stacks()
                .all(|it| it.0.function().is_some_and(|name| &**name == "hot"))
        );
        assert_eq!(
            sum.stacks().map(|it| it.1.ns).sum::<u64>(),
            10 * u64::from(count)
        );
    }
}
