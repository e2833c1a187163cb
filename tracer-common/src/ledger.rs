//! One thread's ledger, and the transitions that scheduler events make in it.

use bytemuck::{Pod, Zeroable};

use crate::memory::{Mark, Memory, Stall};
use crate::snapshot::{self, Writer};
use crate::{State, Totals, Usage, Window, bucket_of};

/// A shorter wait is never put down to a quota, which spares most switches a look at the clock.
/// A throttle lasts until its period ends, so it is seldom this short.
const SHORTEST_THROTTLE_NS: u64 = 10_000;

/// What a transition may ask about the thread that it concerns, and where it leaves its results.
///
/// The questions are asked only when needed, since most events need few of them.
pub trait TaskContext: Writer<Ledger> {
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
    /// Counts a transition that was never delivered.
    fn count_missed(self);
    /// Its I/O so far, and whether it is short of memory now.
    fn memory(self) -> Memory {
        Memory::default()
    }
    /// The mark of that, which is quicker to read.
    fn memory_mark(self) -> u32 {
        let memory = self.memory();
        memory.io.mark(memory.is_stalled)
    }
    /// Grants up to `ns` of the CPU time in this interval that no thread was seen to use.
    fn claim_unseen_run(self, ns: u64) -> u64 {
        ns
    }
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
/// A wakeup and a switch touch the first three cache lines, and one histogram bucket.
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
    /// With blame on, the `Call` of the present sleep, or of the last.
    pub sleep_kind: u16,
    /// The CPU that the thread last ran on. With blame on, a waiting thread has the one it waits for.
    pub cpu: u32,
    pub quota: QuotaMark,
    pub mark: Mark,
    pub totals: Totals,
    pub(crate) stall: Stall,
}

const _: () = assert!(
    size_of::<Ledger>() == 320,
    "a ledger should fill whole cache lines"
);

impl Ledger {
    /// Starts a zeroed ledger for a thread that is in `state` at `now`.
    #[inline(always)]
    pub fn open(&mut self, thread: impl TaskContext, now: u64, state: State) {
        self.booked_ns = now;
        self.totals.usage = thread.usage();
        self.book_memory(thread, now, false);
        self.enter(thread, state, now);
    }

    /// The thread was woken. The kernel also reports this of threads that are already runnable.
    #[inline(always)]
    pub fn wake(&mut self, thread: impl TaskContext, now: u64) {
        if self.state == State::RUNQUEUE || (!self.state.is_asleep() && thread.is_on_cpu()) {
            return;
        }
        let now = self.roll_over(thread, now);
        if !self.try_wake(thread, 0, now) {
            self.repair(thread, now);
            self.enter(thread, State::RUNQUEUE, now);
        }
    }

    /// The thread was given `cpu`.
    #[inline(always)]
    pub fn switch_in(&mut self, thread: impl TaskContext, now: u64, cpu: u32) {
        let now = self.roll_over(thread, now);
        if !self.try_switch_in(thread, 0, now, cpu) {
            self.repair(thread, now);
            self.cpu = cpu;
            self.enter(thread, State::RUN, now);
        }
    }

    /// The thread left its CPU, for the run queue, a sleep or its death.
    #[inline(always)]
    pub fn switch_out(&mut self, thread: impl TaskContext, now: u64, state: State) {
        let now = self.roll_over(thread, now);
        if !self.try_book_run(thread, 0, now, 1) {
            self.repair_run(thread, now, 1);
        }
        self.book_memory(thread, now, false);
        self.enter(thread, state, now);
    }

    /// The thread was found running on `cpu`. This keeps up the totals of one that never switches.
    #[inline(always)]
    pub fn sample(&mut self, thread: impl TaskContext, now: u64, cpu: u32) {
        let now = self.roll_over(thread, now);
        if !self.try_book_run(thread, 0, now, 0) {
            self.repair_run(thread, now, 0);
            self.cpu = cpu;
            self.enter(thread, State::RUN, now);
        }
        self.book_memory(thread, now, false);
    }

    /// [`Self::wake`] in the usual case, which is straight-line code: the state is the expected one,
    /// and the last cut, at `cut_ns`, is behind it. Otherwise this does nothing and returns false.
    #[inline(always)]
    pub fn try_wake(&mut self, thread: impl TaskContext, cut_ns: u64, now: u64) -> bool {
        let is_fast_path = self.state.is_asleep() && self.is_booked_between(cut_ns, now);
        if is_fast_path {
            self.book(self.state, now);
            self.enter(thread, State::RUNQUEUE, now);
        }
        is_fast_path
    }

    /// [`Self::switch_in`] in the usual case. See [`Self::try_wake`].
    #[inline(always)]
    pub fn try_switch_in(
        &mut self,
        thread: impl TaskContext,
        cut_ns: u64,
        now: u64,
        cpu: u32,
    ) -> bool {
        let is_fast_path = self.state == State::RUNQUEUE && self.is_booked_between(cut_ns, now);
        if is_fast_path {
            self.end_wait(thread, now);
            self.cpu = cpu;
            self.enter(thread, State::RUN, now);
        }
        is_fast_path
    }

    /// [`Self::switch_out`] in the usual case. See [`Self::try_wake`].
    #[inline(always)]
    pub fn try_switch_out(
        &mut self,
        thread: impl TaskContext,
        cut_ns: u64,
        now: u64,
        state: State,
    ) -> bool {
        let is_fast_path =
            thread.memory_mark() == self.mark.io && self.try_book_run(thread, cut_ns, now, 1);
        if is_fast_path {
            self.enter(thread, state, now);
        }
        is_fast_path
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
    pub fn resume(&mut self, thread: impl TaskContext, now: u64, state: State) {
        let now = self.roll_over(thread, now);
        self.repair(thread, now);
        self.book_memory(thread, now, false);
        self.enter(thread, state, now);
    }

    /// The waiting thread was moved to `cpu`'s queue.
    #[inline(always)]
    pub fn requeue(&mut self, thread: impl TaskContext, now: u64, cpu: u32) {
        let now = self.roll_over(thread, now);
        self.book(State::RUNQUEUE, now);
        self.cpu = cpu;
    }

    /// The throttled part of the open wait, by its queue's clock as it stands.
    #[inline(always)]
    pub fn throttled_so_far_ns(&self, thread: impl TaskContext, now: u64) -> u64 {
        if now.wrapping_sub(self.entered_ns) < SHORTEST_THROTTLE_NS {
            return 0;
        }
        match thread.quota_clock_ns(self.quota.queue) {
            clock_ns if clock_ns == self.quota.clock_ns => 0,
            clock_ns => self.throttled_ns(clock_ns, now),
        }
    }

    /// Its memory stalls up to the last booking of its states.
    #[inline(always)]
    pub fn stalled_ns(&self) -> u64 {
        self.totals.memory_stall_ns + self.stall.open_ns(self.mark, &self.totals.ns)
    }

    /// Whether the thread has been waiting since before `cut_ns`, with no event to book that wait.
    pub fn has_open_wait(&self, cut_ns: u64) -> bool {
        self.state == State::RUNQUEUE && self.booked_ns < cut_ns
    }

    /// The throttled part of the open wait up to `until_ns`, given its queue's throttle clock.
    #[inline(always)]
    pub fn throttled_ns(&self, clock_ns: u64, until_ns: u64) -> u64 {
        let growth = clock_ns.saturating_sub(self.quota.clock_ns);
        growth.min(until_ns.saturating_sub(self.entered_ns))
    }

    #[inline(always)]
    fn is_booked_between(&self, cut_ns: u64, now: u64) -> bool {
        cut_ns <= self.booked_ns && self.booked_ns <= now
    }

    #[inline(always)]
    fn enter(&mut self, thread: impl TaskContext, state: State, now: u64) {
        self.state = state;
        self.entered_ns = now;
        if state == State::RUNQUEUE {
            self.quota = thread.quota_mark();
        }
    }

    /// Books the time up to `now`, which is not before `booked_ns`.
    #[inline(always)]
    fn book(&mut self, state: State, now: u64) {
        if let Some(total) = self.totals.ns.get_mut(state.index()) {
            *total += now - self.booked_ns;
        }
        self.booked_ns = now;
    }

    #[inline(never)]
    fn book_memory(&mut self, thread: impl TaskContext, now: u64, is_at_cut: bool) {
        (self.stall).book(
            &mut self.mark,
            &mut self.totals,
            thread.memory(),
            (now, is_at_cut),
        );
    }

    #[inline(always)]
    fn end_wait(&mut self, thread: impl TaskContext, now: u64) {
        self.book(State::RUNQUEUE, now);
        let wait_ns = now - self.entered_ns;
        let totals = &mut self.totals;
        if let Some(count) = totals.waits.get_mut(bucket_of(wait_ns)) {
            *count = count.wrapping_add(1);
        }
        if wait_ns > totals.max_wait_ns {
            totals.max_wait_ns = wait_ns;
        }
        self.totals.throttled_ns += self.throttled_so_far_ns(thread, now);
    }

    /// Books a run, if the kernel has counted just `switches` switches since it was last booked.
    #[inline(always)]
    fn try_book_run(
        &mut self,
        thread: impl TaskContext,
        cut_ns: u64,
        now: u64,
        switches: u32,
    ) -> bool {
        if self.state != State::RUN || !self.is_booked_between(cut_ns, now) {
            return false;
        }
        let usage = thread.usage();
        let is_fast_path = usage.switches_since(&self.totals.usage) == switches;
        if is_fast_path {
            self.book(State::RUN, now);
            self.totals.usage = usage;
        }
        is_fast_path
    }

    /// Takes the ledger past the last cut, and returns the time to use for the event. Two CPUs'
    /// clocks can disagree, and a ledger never goes back.
    #[inline(never)]
    fn roll_over(&mut self, thread: impl TaskContext, now: u64) -> u64 {
        let window = thread.window();
        let cut_ns = window.last_cut(now);
        if self.booked_ns >= cut_ns {
            return now.max(self.booked_ns);
        }
        let now = now.max(cut_ns);
        snapshot::roll_over(self, thread, window, cut_ns, |ledger| {
            ledger.book_to_cut(thread, cut_ns, now)
        });
        self.totals.max_wait_ns = 0;
        now
    }

    /// Books the time from the last event up to a cut. The next event has come at `now`.
    #[inline(never)]
    fn book_to_cut(&mut self, thread: impl TaskContext, cut_ns: u64, now: u64) {
        // A thread whose switch-out was missed ran before the cut. Any other may have run for all the time since.
        let since_ns = match self.state {
            State::UNKNOWN => 0,
            _ => now - cut_ns,
        };
        let cpu_ns = thread.usage().cpu_ns.saturating_sub(since_ns);
        let ran_ns = cpu_ns.saturating_sub(self.totals.usage.cpu_ns);
        self.totals.usage.cpu_ns += ran_ns;

        // This is what the reader books for a thread with no events, unless its switch-in was missed.
        let mut unseen_ns = 0;
        if self.state == State::RUNQUEUE && thread.is_on_cpu() {
            unseen_ns = ran_ns.min(cut_ns - self.booked_ns);
            self.entered_ns += unseen_ns;
        }
        self.book(self.state, cut_ns - unseen_ns);
        self.book(State::RUN, cut_ns);

        if self.state == State::RUNQUEUE {
            let throttled_ns = self.throttled_ns(thread.quota_clock_ns(self.quota.queue), cut_ns);
            self.totals.throttled_ns += throttled_ns;
            self.quota.clock_ns += throttled_ns;
        } else if self.state == State::RUN {
            self.book_memory(thread, now, true);
        }
    }

    /// Books time with missed events in it, which ends in a run.
    #[inline(always)]
    fn repair_run(&mut self, thread: impl TaskContext, now: u64, switches: u32) {
        let usage = thread.usage();
        if self.state == State::RUNQUEUE && usage.switches_since(&self.totals.usage) == switches {
            // Only the switch-in was missed, so the wait ended when the CPU time began to grow.
            self.end_wait(thread, now - self.ran_ns(&usage, now));
        }
        self.repair(thread, now);
    }

    /// Books time with missed events in it: as run what the kernel's totals prove, the rest as unknown.
    #[inline(never)]
    fn repair(&mut self, thread: impl TaskContext, now: u64) {
        if self.state != State::UNKNOWN {
            thread.count_missed();
        }
        let usage = thread.usage();
        // The kernel's total can include time from before the cut, so it is limited by the CPUs' own ledgers.
        let ran_ns = match self.ran_ns(&usage, now) {
            ns if self.state == State::RUN => ns,
            ns => thread.claim_unseen_run(ns),
        };
        self.book(State::UNKNOWN, now - ran_ns);
        self.book(State::RUN, now);
        self.totals.usage = usage;
    }

    #[inline(always)]
    fn ran_ns(&self, usage: &Usage, now: u64) -> u64 {
        let ran_ns = usage.cpu_ns.saturating_sub(self.totals.usage.cpu_ns);
        ran_ns.min(now - self.booked_ns)
    }
}
