//! Who held a CPU while a thread waited for it, and who ended its sleeps.

use bytemuck::{Pod, Zeroable};

use crate::call::SleepKind;

/// How many culprits a thread keeps in one interval. A new one pushes out the least.
pub const CULPRITS: usize = 10;
/// How many changes of owner a CPU remembers. What a wait had before them goes unexplained.
pub const SLICES: usize = 256;

/// A process, or a cause that isn't one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Owner(pub u32);

impl Owner {
    /// A pid has at most this many bits.
    const PID_BITS: u32 = 22;

    pub const UNKNOWN: Self = Self(0);
    pub const IDLE: Self = Self(1 << Self::PID_BITS);
    pub const TIMER: Self = Self(2 << Self::PID_BITS);
    pub const INTERRUPT: Self = Self(3 << Self::PID_BITS);

    /// The spare bits come from the start time, to tell apart processes that had one pid.
    #[inline(always)]
    pub fn of_process(pid: u32, start_us: u64) -> Self {
        match pid {
            0 => Self::UNKNOWN,
            _ => Self(pid | (start_us as u32) << Self::PID_BITS),
        }
    }
}

/// The owners that have the most time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TopOwners {
    pub owners: [Owner; CULPRITS],
    pub ns: [u64; CULPRITS],
    /// The time of the owners that each one pushed out. It counts when choosing who goes next, so
    /// that a large culprit who comes late is not pushed out by each small one in turn.
    inherited_ns: [u64; CULPRITS],
}

impl TopOwners {
    #[inline(always)]
    pub fn credit(&mut self, owner: Owner, ns: u64) {
        for (known, total) in self.owners.iter().zip(&mut self.ns) {
            if *known == owner {
                *total += ns;
                return;
            }
        }
        let (mut least, mut least_ns) = (0, u64::MAX);
        for i in 0..CULPRITS {
            let standing_ns = self.ns[i] + self.inherited_ns[i];
            if standing_ns < least_ns {
                (least, least_ns) = (i, standing_ns);
            }
        }
        if least < CULPRITS {
            (self.owners[least], self.ns[least]) = (owner, ns);
            self.inherited_ns[least] = least_ns;
        }
    }
}

/// A thread's blame for the waits and sleeps that ended in one interval, from its start on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Epoch {
    pub start_ns: u64,
    pub waited_for: TopOwners,
    pub woken_by: TopOwners,
    pub slept_on: [u64; SleepKind::COUNT],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadBlame {
    /// The thread's own process.
    pub owner: Owner,
    /// Who is waking it.
    pub waker: Owner,
    _padding: u64,
    /// The reader reads one while the hooks fill the other.
    pub epochs: [Epoch; 2],
}

// With 2,000 threads, records that straddle cache lines make a switch a tenth dearer.
const _: () = assert!(size_of::<ThreadBlame>().is_multiple_of(64));

impl ThreadBlame {
    /// The epoch of the interval that began at `cut_ns`. If there is none, it replaces the older one.
    #[inline(always)]
    pub fn epoch(&mut self, cut_ns: u64) -> &mut Epoch {
        let [first, second] = &mut self.epochs;
        if first.start_ns == cut_ns {
            return first;
        } else if second.start_ns == cut_ns {
            return second;
        }
        let older = if first.start_ns <= second.start_ns {
            first
        } else {
            second
        };
        for word in bytemuck::must_cast_mut::<Epoch, [u64; size_of::<Epoch>() / 8]>(older) {
            // SAFETY: a reference is valid to write. Plain stores would be made a byte at a time.
            unsafe { core::ptr::write_volatile(word, 0) };
        }
        older.start_ns = cut_ns;
        older
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Slice {
    start_ns: u64,
    owner: Owner,
    /// See [`CpuLog::tag`].
    queue: u32,
}

/// The last owners of one CPU.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CpuLog {
    /// Stored after the slice that it points to.
    pub newest: u64,
    /// The working space of this CPU's hooks while they divide a wait.
    pub throttled_wait: ThrottledWait,
    _padding: [u64; 5],
    slices: [Slice; SLICES],
}

impl CpuLog {
    #[inline(always)]
    fn slice(&self, age: usize) -> &Slice {
        &self.slices[(self.newest as usize).wrapping_sub(age) % SLICES]
    }

    #[inline(always)]
    pub fn holder(&self) -> Owner {
        self.slice(0).owner
    }

    /// What tells one cgroup's run queue from another's, given its address.
    #[inline(always)]
    pub fn tag(queue: u64) -> u32 {
        (queue >> 6) as u32
    }

    /// From `now`, `owner` has the CPU, through the run queue at `queue`. Switches among one process's
    /// threads take no room. `release` must store a word so that it is seen after every earlier store.
    #[inline(always)]
    pub fn hand_to(
        &mut self,
        owner: Owner,
        queue: u64,
        now: u64,
        release: impl FnOnce(&mut u64, u64),
    ) {
        if self.holder() != owner {
            let newest = self.newest + 1;
            self.slices[newest as usize % SLICES] = Slice {
                start_ns: now,
                owner,
                queue: Self::tag(queue),
            };
            release(&mut self.newest, newest);
        }
    }

    /// Gives each owner, with its queue's tag, its overlap with a span of time, the latest first.
    #[inline(always)]
    pub fn divide(&self, from_ns: u64, mut to_ns: u64, mut credit: impl FnMut(Owner, u32, u64)) {
        for age in 0..SLICES {
            if to_ns <= from_ns {
                break;
            }
            let slice = self.slice(age);
            let start_ns = slice.start_ns.max(from_ns);
            if start_ns < to_ns {
                credit(slice.owner, slice.queue, to_ns - start_ns);
                to_ns = start_ns;
            }
        }
    }
}

/// Divides the rest of a wait of which a quota caused a part. Only that part's length is known, not its place.
///
/// Nobody on the thread's own queue runs while it is throttled, so their time all counts: pass every
/// slice to [`Self::own`] first. The throttle is among the other slices, and the rest of those follows it,
/// so then pass them to [`Self::foreign`], the latest first. An idle CPU would have taken the thread.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThrottledWait {
    tag: u64,
    /// What has not been given to anyone. In the end, it is the time that an idle CPU took to wake.
    pub left_ns: u64,
}

impl ThrottledWait {
    #[inline(always)]
    pub fn new(queue: u64, unthrottled_ns: u64) -> Self {
        Self {
            tag: CpuLog::tag(queue).into(),
            left_ns: unthrottled_ns,
        }
    }

    /// How much of a slice counts in the first pass.
    #[inline(always)]
    pub fn own(&mut self, tag: u32, ns: u64) -> u64 {
        self.take(u64::from(tag) == self.tag, ns)
    }

    /// How much of a slice counts in the second pass.
    #[inline(always)]
    pub fn foreign(&mut self, owner: Owner, tag: u32, ns: u64) -> u64 {
        self.take(u64::from(tag) != self.tag && owner != Owner::IDLE, ns)
    }

    #[inline(always)]
    fn take(&mut self, counts: bool, ns: u64) -> u64 {
        let ns = if counts { ns.min(self.left_ns) } else { 0 };
        self.left_ns -= ns;
        ns
    }
}
