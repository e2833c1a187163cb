//! Who held a CPU while a thread waited for it, and who ended its sleeps.

use bytemuck::{Pod, Zeroable};

use crate::call::SleepKind;

/// How many culprits a thread keeps in one interval, and how many wakers. A new one pushes out the least.
pub const CULPRITS: usize = 10;
pub const WAKERS: usize = 6;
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
pub struct TopOwners<'a, const N: usize> {
    owners: &'a mut [Owner; N],
    ns: &'a mut [u64; N],
    /// The time of the owners that each one pushed out, in units of 1,024 ns. It counts when choosing who goes
    /// next, so that a large culprit who comes late is not pushed out by each small one in turn.
    inherited: &'a mut [u32; N],
}

impl<const N: usize> TopOwners<'_, N> {
    /// [`Self::credit`] for an owner that it has. Otherwise this does nothing and returns false.
    #[inline(always)]
    pub fn try_credit(&mut self, owner: Owner, ns: u64) -> bool {
        for (known, total) in self.owners.iter().zip(&mut *self.ns) {
            if *known == owner {
                *total += ns;
                return true;
            }
        }
        false
    }

    #[inline(always)]
    pub fn credit(&mut self, owner: Owner, ns: u64) {
        if self.try_credit(owner, ns) {
            return;
        }
        let (mut least, mut least_ns) = (0, u64::MAX);
        for i in 0..N {
            let standing_ns = self.ns[i] + (u64::from(self.inherited[i]) << 10);
            if standing_ns < least_ns {
                (least, least_ns) = (i, standing_ns);
            }
        }
        if least < N {
            (self.owners[least], self.ns[least]) = (owner, ns);
            self.inherited[least] = least_ns.div_ceil(1 << 10).min(u32::MAX.into()) as u32;
        }
    }
}

/// A thread's blame for the waits and sleeps that ended in one interval, from its start on.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Epoch {
    pub wakers: [Owner; WAKERS],
    pub woken_ns: [u64; WAKERS],
    pub culprits: [Owner; CULPRITS],
    pub waited_ns: [u64; CULPRITS],
    pub slept_on: [u64; SleepKind::COUNT],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct ThreadBlame {
    /// The thread's own process.
    pub owner: Owner,
    /// Who is waking it.
    pub waker: Owner,
    /// When each epoch's interval began.
    pub starts_ns: [u64; 2],
    _padding: [u64; 5],
    /// For the later epoch. See [`TopOwners`].
    inherited: Inherited,
    /// The reader reads one while the hooks fill the other.
    pub epochs: [Epoch; 2],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, align(8))]
struct Inherited {
    by_wakers: [u32; WAKERS],
    by_culprits: [u32; CULPRITS],
}

// With 2,000 threads, records that straddle cache lines make a switch a tenth dearer.
const _: () = assert!(size_of::<ThreadBlame>() == 640);

/// One epoch, open for writing.
pub struct OpenEpoch<'a> {
    pub woken_by: TopOwners<'a, WAKERS>,
    pub waited_for: TopOwners<'a, CULPRITS>,
    pub slept_on: &'a mut [u64; SleepKind::COUNT],
}

impl ThreadBlame {
    /// The epoch of the interval that began at `cut_ns`, if it has one.
    #[inline(always)]
    pub fn try_epoch(&mut self, cut_ns: u64) -> Option<OpenEpoch<'_>> {
        let [first, second] = &mut self.epochs;
        let epoch = match self.starts_ns {
            [start_ns, _] if start_ns == cut_ns => first,
            [_, start_ns] if start_ns == cut_ns => second,
            _ => return None,
        };
        Some(OpenEpoch {
            woken_by: TopOwners {
                owners: &mut epoch.wakers,
                ns: &mut epoch.woken_ns,
                inherited: &mut self.inherited.by_wakers,
            },
            waited_for: TopOwners {
                owners: &mut epoch.culprits,
                ns: &mut epoch.waited_ns,
                inherited: &mut self.inherited.by_culprits,
            },
            slept_on: &mut epoch.slept_on,
        })
    }

    /// The same. If there is none, it replaces the older one.
    #[inline(always)]
    pub fn epoch(&mut self, cut_ns: u64) -> Option<OpenEpoch<'_>> {
        let ([first, second], [first_ns, second_ns]) = (&mut self.epochs, &mut self.starts_ns);
        if *first_ns != cut_ns && *second_ns != cut_ns {
            let (older, start_ns) = match first_ns <= second_ns {
                true => (first, first_ns),
                false => (second, second_ns),
            };
            clear_words(older);
            clear_words(&mut self.inherited);
            *start_ns = cut_ns;
        }
        self.try_epoch(cut_ns)
    }
}

/// Plain stores would be made a byte at a time.
#[inline(always)]
fn clear_words<T: Pod>(value: &mut T) {
    for word in bytemuck::must_cast_slice_mut::<T, u64>(core::slice::from_mut(value)) {
        // SAFETY: a reference is valid to write.
        unsafe { core::ptr::write_volatile(word, 0) };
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

    /// Its holder, if that has had it since `from_ns`.
    #[inline(always)]
    pub fn holder_since(&self, from_ns: u64) -> Option<Owner> {
        let slice = self.slice(0);
        (slice.start_ns <= from_ns).then_some(slice.owner)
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
