//! Who held a CPU while a thread waited for it, and who ended its sleeps.

use bytemuck::{Pod, Zeroable};

/// How many culprits a thread keeps in one interval. A new one pushes out the least.
pub const CULPRITS: usize = 10;
/// How many changes of owner a CPU remembers. What a wait had before them goes unexplained.
pub const SLICES: usize = 256;
/// System call numbers below this have a kind.
pub const SYSCALLS: usize = 512;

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

/// What a sleep waits on, going by the system call that it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum SleepKind {
    Other,
    Futex,
    Poll,
    Timer,
    ReadWrite,
    Sync,
    Child,
    PageFault,
}

impl SleepKind {
    pub const COUNT: usize = 8;
    /// In a table of system calls, marks the one that resumes an interrupted sleep of any kind.
    pub const AS_BEFORE: u8 = u8::MAX;
}

/// The owners that have the most time.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub owners: [Owner; CULPRITS],
    pub ns: [u64; CULPRITS],
    /// The time of the owners that each one pushed out. It counts when choosing who goes next, so
    /// that a large culprit who comes late is not pushed out by each small one in turn.
    inherited_ns: [u64; CULPRITS],
}

impl Tally {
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
    pub waited_for: Tally,
    pub woken_by: Tally,
    pub slept_on: [u64; SleepKind::COUNT],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadBlame {
    /// The thread's own process.
    pub owner: Owner,
    /// Who is waking it.
    pub waker: Owner,
    /// The [`SleepKind`] of its last sleep.
    pub kind: u64,
    /// The reader reads one while the hooks fill the other.
    pub epochs: [Epoch; 2],
}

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
    _padding: u32,
}

/// The last owners of one CPU.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct CpuLog {
    newest: u64,
    /// Whether a timer's function is running.
    pub in_timer: u64,
    _padding: [u64; 6],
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

    /// From `now`, `owner` has the CPU. Switches among one process's threads take no room.
    #[inline(always)]
    pub fn hand_to(&mut self, owner: Owner, now: u64) {
        if self.holder() != owner {
            let newest = self.newest + 1;
            let slice = &mut self.slices[newest as usize % SLICES];
            (slice.start_ns, slice.owner) = (now, owner);
            self.newest = newest;
        }
    }

    /// Gives each owner its overlap with a span of time, the latest first.
    #[inline(always)]
    pub fn divide(&self, from_ns: u64, mut to_ns: u64, mut credit: impl FnMut(Owner, u64)) {
        for age in 0..SLICES {
            if to_ns <= from_ns {
                break;
            }
            let slice = self.slice(age);
            let start_ns = slice.start_ns.max(from_ns);
            if start_ns < to_ns {
                credit(slice.owner, to_ns - start_ns);
                to_ns = start_ns;
            }
        }
    }
}
