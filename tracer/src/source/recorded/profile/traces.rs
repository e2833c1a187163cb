//! Turns a recorded sample into a stack.

use super::options::Options;
use crate::perf::bytes::Bytes;
use crate::perf::maps::Maps;
use crate::perf::metadata::Metadata;
use crate::perf::record::{Sample, TaskId};
use crate::stack::{Arch, Location, Origin, Owner, Registers, StackCopy, StackId, Stacks, Walker};
use crate::worker::{Limits, Workers};

/// The values from here up in a call chain say whose addresses follow.
const FIRST_CONTEXT_MARKER: u64 = -4095_i64 as u64;
/// A cookie follows, and the user part comes later in a record with that cookie.
const USER_DEFERRED: u64 = -640_i64 as u64;

/// A thread, and a cookie of its deferred call chains.
pub type Cookie = (u32, u64);

/// A stack, whose user part may be yet to come. The default has no frames.
#[derive(Clone, Copy, Default)]
pub struct Trace {
    pub stack: StackId,
    pub awaits: Option<Cookie>,
}

pub struct Traces {
    pub maps: Maps,
    pub walker: Walker,
    pub stacks: Stacks,
    /// Stacks that there was no room for.
    pub dropped: u64,
    /// Copies of stacks from an architecture that can't be unwound.
    pub foreign: u64,
    arch: Option<Arch>,
    with_kernel: bool,
    with_user: bool,
}

impl Traces {
    pub fn new(metadata: &Metadata, options: &Options) -> Self {
        let origin = Origin::Recorded {
            is_from_this_boot: false,
            written: options.written,
            now_ns: 0,
        };
        Self {
            maps: Maps::new(metadata),
            walker: Walker::new(
                origin,
                options.cache.clone().map(Into::into),
                Workers::new(Limits::RECORDED).into(),
            ),
            stacks: Stacks::default(),
            dropped: 0,
            foreign: 0,
            arch: metadata
                .arch
                .as_deref()
                .map_or(Some(Arch::NATIVE), Arch::named),
            with_kernel: options.with_kernel,
            with_user: options.with_user,
        }
    }

    /// `ip` stands in if the sample has no call chain.
    pub fn of(&mut self, sample: &Sample, ip: Option<u64>) -> Trace {
        let task = sample.task.unwrap_or(TaskId { pid: 0, tid: 0 });
        self.walker.know_time(sample.time_ns.unwrap_or(0));
        let chain: Vec<_> = sample.callchain.u64s().collect();
        let mut halves = chain.splitn(2, |&address| address == USER_DEFERRED);
        let mut frames = self.follow(task, halves.next().unwrap_or_default());
        let cookie = halves.next().and_then(<[u64]>::first);
        if let Some(user) = sample.user_state().filter(|_| self.with_user) {
            self.foreign += u64::from(self.arch.is_none());
            let registers = self
                .arch
                .map(|arch| Registers::of_perf(arch, |number| user.register(number)));
            if let Some((start, registers)) =
                registers.and_then(|registers| Some((registers.sp()?, registers)))
            {
                let copy = StackCopy {
                    start,
                    bytes: user.stack,
                };
                let walk = self.walker.unwind(
                    &self.maps,
                    owner(task),
                    registers,
                    &|address| copy.word(address),
                    &[],
                    None,
                );
                frames.retain(Location::is_in_kernel);
                frames.extend(walk.into_locations());
            }
        }
        if frames.is_empty() {
            frames = self.follow(task, ip.as_slice());
        }
        Trace {
            stack: self.keep(frames),
            awaits: cookie.map(|&cookie| (task.tid, cookie)),
        }
    }

    pub fn of_deferred(&mut self, task: TaskId, chain: Bytes) -> StackId {
        let frames = self.follow(task, &chain.u64s().collect::<Vec<_>>());
        self.keep(frames)
    }

    /// Each part of a chain starts with an instruction pointer.
    fn follow(&mut self, task: TaskId, chain: &[u64]) -> Vec<Location> {
        let parts = chain.split(|&address| address >= FIRST_CONTEXT_MARKER);
        let walks = parts.map(|part| {
            self.walker
                .follow(&self.maps, owner(task), part.iter().copied())
        });
        walks.flat_map(|walk| walk.into_locations()).collect()
    }

    fn keep(&mut self, mut frames: Vec<Location>) -> StackId {
        frames.retain(|frame| {
            if frame.is_in_kernel() {
                self.with_kernel
            } else {
                self.with_user
            }
        });
        let stack = self.stacks.add(&frames);
        self.dropped += u64::from(stack.is_none());
        stack.unwrap_or_default()
    }

    /// A kernel stack, under the user stack that came for it.
    pub fn join(&mut self, user: StackId, kernel: StackId) -> StackId {
        let stack = self.stacks.join(user, kernel);
        self.dropped += u64::from(stack.is_none());
        stack.unwrap_or(kernel)
    }
}

fn owner(TaskId { pid, tid }: TaskId) -> Owner {
    Owner {
        pid,
        tid,
        start_ns: 0,
    }
}
