//! The states of a thread, and how the kernel's `task->__state` maps onto them.

use bytemuck::{Pod, Zeroable};

const TASK_UNINTERRUPTIBLE: u32 = 0x2;
const TASK_STOPPED_OR_TRACED: u32 = 0xc;
const TASK_DEAD: u32 = 0x80;
const TASK_IDLE: u32 = 0x402;
const TASK_RTLOCK_WAIT: u32 = 0x1000;
const TASK_FROZEN: u32 = 0x8000;

/// What a thread is doing. Not an enum, because it is read from memory shared with the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct State(u16);

impl State {
    // The sleeps come first. Older verifiers can follow an upper bound, but not a range.
    pub const SLEEP: Self = Self(0);
    pub const BLOCKED: Self = Self(1);
    pub const IOWAIT: Self = Self(2);
    pub const STOPPED: Self = Self(3);
    pub const RUN: Self = Self(4);
    pub const RUNQUEUE: Self = Self(5);
    /// An event was missed, and the next one has not come yet.
    pub const UNKNOWN: Self = Self(6);
    pub const DEAD: Self = Self(7);

    /// How many states collect time: all but [`Self::DEAD`].
    pub const TIMED: usize = 7;

    /// The bits of `task->__state` without which a sleep is plain [`Self::SLEEP`].
    pub const TELLING_BITS: u32 =
        TASK_UNINTERRUPTIBLE | TASK_STOPPED_OR_TRACED | TASK_DEAD | TASK_RTLOCK_WAIT | TASK_FROZEN;

    /// The kind of sleep that a non-zero `task->__state` stands for.
    #[inline(always)]
    pub fn of_sleeper(task_state: u32, in_iowait: bool, frozen: bool) -> Self {
        // The cgroup freezer leaves a thread in S. It also flags one that waits in vfork, in D.
        let frozen = frozen && task_state & TASK_UNINTERRUPTIBLE == 0;
        if task_state & TASK_DEAD != 0 {
            Self::DEAD
        } else if frozen || task_state & (TASK_STOPPED_OR_TRACED | TASK_FROZEN) != 0 {
            Self::STOPPED
        } else if task_state & TASK_IDLE == TASK_IDLE {
            // An idle kernel thread has the uninterruptible bit too.
            Self::SLEEP
        } else if task_state & (TASK_UNINTERRUPTIBLE | TASK_RTLOCK_WAIT) == 0 {
            // io_uring sets `in_iowait` even while it only waits for a client.
            Self::SLEEP
        } else if in_iowait {
            Self::IOWAIT
        } else {
            Self::BLOCKED
        }
    }

    /// Whether only a wakeup can end this state.
    #[inline(always)]
    pub fn is_asleep(self) -> bool {
        self.0 <= Self::STOPPED.0
    }

    /// The inverse of [`Self::index`].
    pub const fn at(index: u8) -> Self {
        Self(index as u16 & 7)
    }

    /// This state's place in [`Totals::ns`](crate::Totals::ns).
    #[inline(always)]
    pub const fn index(self) -> usize {
        // Linux 5.10's verifier follows a mask, but loses a comparison that is made in 32 bits.
        (self.0 & 7) as usize
    }
}
