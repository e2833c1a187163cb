//! What `profile`, `offcpu`, `why` and `--slow` share with their hooks about stacks, and how they choose which stacks to copy.
//!
//! A *site* is one thread leaving its CPU at one instruction, stack depth and state. Each site has its
//! own budget of samples, so a busy one can't crowd out a rare one. The time of what is not sampled
//! is summed by site, and the reader shares it among that site's samples of a like length.

use bytemuck::{Pod, Zeroable};

use crate::blame::Owner;

/// The kernel's own default limit.
pub const MAX_FRAMES: usize = 127;
pub const PAGE_BYTES: usize = 4096;
/// How much of a user stack is copied for unwinding.
pub const STACK_PAGES: usize = 16;
/// A stack whose top is known to be within this many is copied whole. A compiler's recursion can need that.
pub const DEEP_STACK_PAGES: usize = 32;

/// A site has every switch sampled up to this rate, after a burst of `BURST`.
const GAP_NS: u64 = 20_000_000;
const BURST: u64 = 100;
const MAX_WEIGHT: u64 = 4096;
/// The same beside an event log. The gap is a power of two, about 134 ms.
const SPARSE_GAP_NS: u64 = 1 << 27;
const SPARSE_BURST: u64 = 16;

/// The kernel sums the unsampled spans that are shorter than this, and reports the others one by one.
pub const BRIEF_NS: u64 = 4_000_000;

/// Bits of `Config::stacks`.
pub mod capture {
    pub const KERNEL: u32 = 1;
    pub const USER_FRAME_POINTERS: u32 = 2;
    pub const USER_MEMORY: u32 = 4;
    pub const WAKERS: u32 = 8;
    /// A sample at switches, and one at each tick of a timer.
    pub const OFF_CPU: u32 = 32;
    pub const ON_CPU: u32 = 64;
    /// `run --profile`: a sample at each tick of a slower timer.
    pub const STANDING: u32 = 128;
}

/// Spans of time that share a stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Spans {
    pub ns: u64,
    pub count: u64,
    pub longest_ns: u64,
}

impl Spans {
    #[inline(always)]
    pub fn add_one(&mut self, ns: u64) {
        self.add(Self {
            ns,
            count: 1,
            longest_ns: ns,
        });
    }

    #[inline(always)]
    pub fn add(&mut self, other: Self) {
        self.ns = self.ns.saturating_add(other.ns);
        self.count = self.count.saturating_add(other.count);
        self.longest_ns = self.longest_ns.max(other.longest_ns);
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CallSite {
    /// Runs ahead of the clock as the budget is spent.
    pub budget_ns: u64,
    pub over_budget: u64,
    /// What was brief and not sampled: the sleeps, and the run-queue waits.
    pub rest: [Spans; 2],
}

impl CallSite {
    /// How many switches this one stands for, if it is to be sampled.
    ///
    /// Past the budget the odds fall as the count grows, so samples grow only with its logarithm.
    #[inline(always)]
    pub fn sample(&mut self, now: u64, random: impl FnOnce() -> u32) -> Option<u64> {
        let budget_ns = self.budget_ns.max(now);
        if budget_ns - now < BURST * GAP_NS {
            self.budget_ns = budget_ns + GAP_NS;
            return Some(1);
        }
        self.over_budget += 1;
        let weight = (2 + self.over_budget / 64).min(MAX_WEIGHT);
        u64::from(random()).is_multiple_of(weight).then_some(weight)
    }

    /// Whether to sample this switch, where an event log has its time, and only its stack is wanted.
    ///
    /// Once the burst is spent, chance picks one of the next few, or a loop would be sampled at one place in it.
    #[inline(always)]
    pub fn sample_sparsely(&mut self, now: u64, random: impl FnOnce() -> u32) -> bool {
        let budget_ns = self.budget_ns.max(now);
        let ahead = (budget_ns - now) / SPARSE_GAP_NS;
        let is_due = ahead < SPARSE_BURST || (ahead == SPARSE_BURST && random().is_multiple_of(4));
        if is_due {
            self.budget_ns = budget_ns + SPARSE_GAP_NS;
        }
        is_due
    }
}

/// One thread's time off the CPU: a sleep, which may be empty, and then a wait.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct OffCpuSpan {
    /// 0 while the thread runs, or isn't watched.
    pub left_ns: u64,
    /// 0 while it sleeps.
    pub woke_ns: u64,
    pub site: u64,
    /// 0 if it was not sampled.
    pub sample: u64,
}

/// The first word of each record in the ring.
pub mod kind {
    /// A [`Sample`](super::Sample), from a switch.
    pub const LEFT: u64 = 1;
    /// A `Sample` of a thread that was already off its CPU.
    pub const FOUND: u64 = 2;
    /// A `Sample` of whoever is waking the thread that `id` names.
    pub const WAKER: u64 = 3;
    /// A [`SwitchIn`](super::SwitchIn).
    pub const SWITCH_IN: u64 = 4;
    /// A `Sample` of a thread that the timer interrupted.
    pub const RUNNING: u64 = 5;
    /// A [`python::Stack`](crate::python::Stack).
    pub const PYTHON: u64 = 6;
    /// An [`event_log::Found`](crate::event_log::Found).
    pub const STATE: u64 = 7;
    /// An [`event_log::ObjectName`](crate::event_log::ObjectName).
    pub const OBJECT_NAME: u64 = 8;
    /// A `DiskRequest`.
    pub const REQUEST: u64 = 9;
    /// A [`watchdog::Overrun`](crate::watchdog::Overrun).
    pub const OVERRUN: u64 = 10;
    /// A [`v8::Stack`](crate::v8::Stack).
    pub const V8: u64 = 11;
    /// A [`go::Stack`](crate::go::Stack).
    pub const GO: u64 = 12;
    /// A `Sample` of a thread that the timer of `run --profile` interrupted.
    pub const STANDING: u64 = 13;
}

/// A stack. With `USER_MEMORY`, a copy from the start of `sp`'s page follows, unless it is `FOUND`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Sample {
    pub kind: u64,
    pub id: u64,
    pub time_ns: u64,
    pub site: u64,
    pub weight: u64,
    pub start_ns: u64,
    pub process_start_ns: u64,
    pub tid: u32,
    pub pid: u32,
    pub comm: [u8; 16],
    pub state: u32,
    pub waker: Owner,
    pub slot: u32,
    /// Not 0 if its program is 32-bit, so that it has no registers here.
    pub is_32_bit: u32,
    /// Equal for a process and those that it forks, until one calls exec.
    pub image: u64,
    pub thread_pointer: u64,
    /// Set only for `RUNNING`: whether the thread was in a memory stall.
    pub is_stalled: u64,
    /// `ip` is 0 for a thread with no 64-bit user side, and the rest is then not set.
    pub registers: Registers,
    pub kernel_depth: u32,
    pub user_depth: u32,
    /// Return addresses, innermost first.
    pub kernel: [u64; MAX_FRAMES],
    pub user: [u64; MAX_FRAMES],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub system_call: u64,
    pub first_argument: u64,
    /// The start of `pt_regs`, up to `ip` and `sp`.
    pub saved: [u64; 34],
}

/// The head of a record with what a language's runtime keeps off the thread's stack. It comes just before the sample with the same thread and time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Attachment {
    pub kind: u64,
    pub time_ns: u64,
    pub tid: u64,
}

/// Each CPU's room for an attachment that is being made.
pub type Scratch = [u64; 7 << 10];

/// A process's memory. What can't be read is 0.
pub trait Memory {
    fn word(&self, address: u64) -> u64;

    #[inline(always)]
    fn field(&self, object: u64, offset: u32) -> u64 {
        self.word(object.wrapping_add(offset.into()))
    }
}

/// A thread is back on a CPU, from a span that was sampled or was not brief.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct SwitchIn {
    pub kind: u64,
    pub off_cpu: OffCpuSpan,
    pub back_ns: u64,
}
