//! One thread's ledger, and the transitions that scheduler events make in it.

use bytemuck::{Pod, Zeroable};

use crate::{State, Totals, Usage, Window, bucket_of};

/// What a transition may ask about the thread that it concerns, and where it leaves its results.
///
/// The questions are asked only when needed, since most events need few of them.
pub trait Witness: Copy {
    /// The interval being measured.
    fn window(self) -> Window;
    /// The kernel's totals for the thread, now.
    fn usage(self) -> Usage;
    /// Whether the thread is on a CPU, now.
    fn is_on_cpu(self) -> bool;
    /// The thread's run queue, and how long quotas have throttled that queue so far.
    fn quota_mark(self) -> QuotaMark;
    /// How long quotas have throttled the queue that an earlier mark names.
    fn quota_clock_ns(self, queue: u64) -> u64;
    /// Keeps a copy of the ledger, whose `booked_ns` is the window's end, for the reader.
    fn save(self, ledger: &Ledger);
    /// Counts a transition that was never delivered.
    fn count_missed(self);
}

/// A run queue's throttle clock, as it stood when a wait began.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct QuotaMark {
    pub queue: u64,
    pub clock_ns: u64,
}

/// A thread's state and totals. `totals.ns` always adds up to the time from birth to `booked_ns`.
///
/// A wakeup and a switch touch the first two cache lines, and one histogram bucket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Ledger {
    /// Whose ledger this is. A kernel address: it must never reach an output.
    pub task: u64,
    /// When the present state began.
    pub entered_ns: u64,
    /// The instant up to which time is in `totals`.
    pub booked_ns: u64,
    pub state: State,
    _padding: u16,
    /// The CPU that the thread last ran on.
    pub cpu: u32,
    pub quota: QuotaMark,
    pub totals: Totals,
}

const _: () = assert!(size_of::<Ledger>() == 256);

impl Ledger {
    /// Starts a zeroed ledger for a thread that is in `state` at `now`.
    #[inline(always)]
    pub fn open(&mut self, thread: impl Witness, now: u64, state: State) {
        self.booked_ns = now;
        self.totals.usage = thread.usage();
        self.enter(thread, state);
    }

    /// The thread was woken. The kernel also reports this of threads that are already runnable.
    #[inline(always)]
    pub fn wake(&mut self, thread: impl Witness, now: u64) {
        if self.state.is_asleep() {
            self.catch_up(thread, now);
            self.book(now);
        } else if self.state == State::RUNQUEUE || thread.is_on_cpu() {
            return;
        } else {
            self.catch_up(thread, now);
            self.repair(thread, now);
        }
        self.enter(thread, State::RUNQUEUE);
    }

    /// The thread was given `cpu`.
    #[inline(always)]
    pub fn switch_in(&mut self, thread: impl Witness, now: u64, cpu: u32) {
        self.catch_up(thread, now);
        if self.state == State::RUNQUEUE {
            self.book(now);
            self.end_wait(thread);
        } else {
            self.repair(thread, now);
        }
        self.cpu = cpu;
        self.enter(thread, State::RUN);
    }

    /// The thread left its CPU, for the run queue, a sleep or its death.
    #[inline(always)]
    pub fn switch_out(&mut self, thread: impl Witness, now: u64, state: State) {
        self.end_run(thread, now, 1);
        self.enter(thread, state);
    }

    /// The thread was found running on `cpu`. This keeps up the totals of one that never switches.
    #[inline(always)]
    pub fn sample(&mut self, thread: impl Witness, now: u64, cpu: u32) {
        self.end_run(thread, now, 0);
        self.cpu = cpu;
        if self.state != State::RUN {
            self.enter(thread, State::RUN);
        }
    }

    /// Another thread was found on `cpu`, so this one left unseen. Returns whether that is news.
    ///
    /// The caller doesn't hold this thread's run-queue lock. So this is a single store, and the
    /// thread's next event does the booking.
    #[inline(always)]
    pub fn displace(&mut self, cpu: u32) -> bool {
        let displaced = self.state == State::RUN && self.cpu == cpu;
        if displaced {
            self.state = State::UNKNOWN;
        }
        displaced
    }

    /// The thread was found in `state`, and the events that led there were never delivered.
    #[inline(always)]
    pub fn resume(&mut self, thread: impl Witness, now: u64, state: State) {
        self.catch_up(thread, now);
        self.repair(thread, now);
        self.enter(thread, state);
    }

    /// The throttled part of the open wait up to `until_ns`, given its queue's throttle clock.
    #[inline(always)]
    pub fn throttled_ns(&self, clock_ns: u64, until_ns: u64) -> u64 {
        let growth = clock_ns.saturating_sub(self.quota.clock_ns);
        growth.min(until_ns.saturating_sub(self.entered_ns))
    }

    #[inline(always)]
    fn enter(&mut self, thread: impl Witness, state: State) {
        self.state = state;
        self.entered_ns = self.booked_ns;
        if state == State::RUNQUEUE {
            self.quota = thread.quota_mark();
        }
    }

    /// Moves `booked_ns` up to `now`. Two CPUs' clocks can disagree, so it never moves back.
    #[inline(always)]
    fn take_elapsed(&mut self, now: u64) -> u64 {
        let elapsed = now.saturating_sub(self.booked_ns);
        self.booked_ns += elapsed;
        elapsed
    }

    #[inline(always)]
    fn book(&mut self, now: u64) {
        let index = self.state.index();
        let elapsed = self.take_elapsed(now);
        if let Some(total) = self.totals.ns.get_mut(index) {
            *total += elapsed;
        }
    }

    #[inline(always)]
    fn end_wait(&mut self, thread: impl Witness) {
        let wait_ns = self.booked_ns - self.entered_ns;
        let totals = &mut self.totals;
        if let Some(count) = totals.waits.get_mut(bucket_of(wait_ns)) {
            *count = count.wrapping_add(1);
        }
        if wait_ns > totals.max_wait_ns {
            totals.max_wait_ns = wait_ns;
        }
        let clock_ns = thread.quota_clock_ns(self.quota.queue);
        if clock_ns != self.quota.clock_ns {
            self.totals.throttled_ns += self.throttled_ns(clock_ns, self.booked_ns);
        }
    }

    /// Books a run up to `now`, during which the kernel should have counted `switches` switches.
    #[inline(always)]
    fn end_run(&mut self, thread: impl Witness, now: u64, switches: u32) {
        self.catch_up(thread, now);
        let usage = thread.usage();
        let counted = usage.switches().wrapping_sub(self.totals.usage.switches());
        if self.state == State::RUN && counted == switches {
            self.totals.ns[State::RUN.index()] += self.take_elapsed(now);
            self.totals.usage = usage;
        } else if self.state == State::RUNQUEUE && counted == switches {
            self.repair_switch_in(thread, now);
        } else {
            self.repair(thread, now);
        }
    }

    #[inline(always)]
    fn catch_up(&mut self, thread: impl Witness, now: u64) {
        let cut_ns = thread.window().last_cut(now);
        if self.booked_ns < cut_ns {
            self.cross(thread, now, cut_ns);
        }
    }

    /// Books the present state up to a cut, just as the reader does for a thread with no events.
    #[cold]
    #[inline(never)]
    fn cross(&mut self, thread: impl Witness, now: u64, cut_ns: u64) {
        self.book(cut_ns);
        // A displaced thread ran before the cut. Any other may have run for all the time since.
        let since_ns = match self.state {
            State::UNKNOWN => 0,
            _ => now - cut_ns,
        };
        let cpu_ns = thread.usage().cpu_ns.saturating_sub(since_ns);
        self.totals.usage.cpu_ns = self.totals.usage.cpu_ns.max(cpu_ns);

        if cut_ns == thread.window().end_ns {
            thread.save(self);
        }
        self.totals.max_wait_ns = 0;
    }

    /// Only the switch-in was missed, so the wait ended when the CPU time began to grow.
    #[cold]
    #[inline(never)]
    fn repair_switch_in(&mut self, thread: impl Witness, now: u64) {
        thread.count_missed();
        let usage = thread.usage();
        let ran = usage.cpu_ns.saturating_sub(self.totals.usage.cpu_ns);
        self.book(now.saturating_sub(ran));
        self.end_wait(thread);
        self.totals.ns[State::RUN.index()] += self.take_elapsed(now);
        self.totals.usage = usage;
    }

    /// Books time with missed events in it: as run what the kernel's totals prove, the rest as unknown.
    #[cold]
    #[inline(never)]
    fn repair(&mut self, thread: impl Witness, now: u64) {
        if self.state != State::UNKNOWN {
            thread.count_missed();
        }
        let usage = thread.usage();
        let elapsed = self.take_elapsed(now);
        let ran = usage.cpu_ns.saturating_sub(self.totals.usage.cpu_ns);
        let ran = ran.min(elapsed);
        self.totals.ns[State::RUN.index()] += ran;
        self.totals.ns[State::UNKNOWN.index()] += elapsed - ran;
        self.totals.usage = usage;
    }
}
