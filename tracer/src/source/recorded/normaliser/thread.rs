//! One thread of a recording: its ledger, and what stands in for the kernel's knowledge of it.

use std::cell::Cell;

use bytemuck::Zeroable;
use tracer_common::snapshot::Writer;
use tracer_common::{Ledger, QuotaMark, State, TaskContext, Usage, Window};

use crate::model::Name;
use crate::model::event::MAX_EARLY_WAKING_NS;
use crate::perf::tasks::{self, Tasks};

/// The time of the last cut, in a window that has had none.
const NO_CUT: u64 = 0;

/// Answers the state machine from the events so far. A recording is one interval, with no quotas.
#[derive(Clone, Copy)]
struct Recorded<'a> {
    usage: Usage,
    is_on_cpu: bool,
    missed: &'a Cell<u64>,
}

/// Its window has no end, so no copy is ever made.
impl Writer<Ledger> for Recorded<'_> {
    fn with_copy(self, _: impl FnOnce(&mut Ledger)) {}

    fn stamp(self, _: u64, _: &Ledger) {}
}

impl TaskContext for Recorded<'_> {
    fn window(self) -> Window {
        Window {
            start_ns: 0,
            end_ns: u64::MAX,
        }
    }

    fn usage(self) -> Usage {
        self.usage
    }

    fn is_on_cpu(self) -> bool {
        self.is_on_cpu
    }

    fn quota_mark(self) -> QuotaMark {
        QuotaMark::default()
    }

    fn quota_clock_ns(self, _queue: u64) -> u64 {
        0
    }

    fn count_missed(self) {
        self.missed.set(self.missed.get() + 1);
    }
}

/// A thread's process.
#[derive(Clone, Default)]
pub struct OwningProcess {
    pub pid: u32,
    pub ppid: u32,
    pub comm: Option<Name>,
    pub in_tree: bool,
}

impl OwningProcess {
    pub fn of(tid: u32, tasks: &Tasks) -> Self {
        let Some((task, pid)) = tasks.by_kernel_tid(tid) else {
            return Self {
                pid: tid,
                ..Self::default()
            };
        };
        let parent = tasks.get(task.pid).unwrap_or(task).ppid;
        Self {
            pid,
            ppid: tasks.kernel_tid(parent).unwrap_or(0),
            comm: tasks.process_comm(task).cloned(),
            in_tree: tasks.is_in_tree(task.pid),
        }
    }
}

pub struct Thread {
    pub tid: u32,
    /// When its ledger starts.
    pub opened_ns: u64,
    /// Whether that was its birth.
    pub was_born: bool,
    /// Whether it became its process's leader, by calling exec.
    pub took_over: bool,
    pub ledger: Ledger,
    /// The totals that the kernel would have given the hooks.
    pub usage: Usage,
    pub missed: Cell<u64>,
    /// Whether a sample has said which process it is in.
    pub is_observed: bool,
    /// Whether it is more than a name in other threads' events.
    pub is_followed: bool,
    family: Option<OwningProcess>,
    /// Time that was booked as blocked, and then turned out to be for I/O.
    pub iowait_ns: u64,
    last_blocked_ns: u64,
    /// A `sched_waking` that came while it was still on its CPU.
    early_waking_ns: Option<u64>,
    pub comm: [u8; 16],
}

macro_rules! context {
    ($thread:ident) => {
        Recorded {
            usage: $thread.usage,
            is_on_cpu: $thread.ledger.state == State::RUN,
            missed: &$thread.missed,
        }
    };
}

impl Thread {
    pub fn new(tid: u32, opened_ns: u64, state: State) -> Self {
        let mut thread = Self {
            tid,
            opened_ns,
            was_born: false,
            took_over: false,
            ledger: Ledger::zeroed(),
            usage: Usage::default(),
            missed: Cell::new(0),
            is_observed: false,
            is_followed: false,
            family: None,
            iowait_ns: 0,
            last_blocked_ns: 0,
            early_waking_ns: None,
            comm: [0; 16],
        };
        let context = context!(thread);
        thread.ledger.open(context, opened_ns, state);
        thread
    }

    pub fn is_dead(&self) -> bool {
        self.ledger.state == State::DEAD
    }

    /// Whether it is known to have had a CPU.
    pub fn has_run(&self) -> bool {
        self.usage
            != Usage {
                migrations: self.usage.migrations,
                ..Usage::default()
            }
    }

    #[inline(always)]
    pub fn rename(&mut self, comm: &[u8]) {
        match comm.first_chunk() {
            Some(whole) => self.comm = *whole,
            None => {
                self.comm.fill(0);
                self.comm[..comm.len()].copy_from_slice(comm);
            }
        }
    }

    pub fn comm(&self) -> Option<Name> {
        (self.comm[0] != 0).then(|| tasks::name(&self.comm))
    }

    /// Returns whether it was not runnable until now.
    #[inline(always)]
    pub fn wake(&mut self, now: u64, may_be_early: bool) -> bool {
        let was_runnable = matches!(self.ledger.state, State::RUN | State::RUNQUEUE);
        self.early_waking_ns = (may_be_early && self.ledger.state == State::RUN).then_some(now);
        if self.ledger.state == State::BLOCKED {
            self.last_blocked_ns = now.saturating_sub(self.ledger.booked_ns);
        }
        if !self.ledger.try_wake(context!(self), NO_CUT, now) && !self.is_dead() {
            self.ledger.wake(context!(self), now);
        }
        !was_runnable
    }

    /// The uninterruptible wait that has just ended was for I/O.
    pub fn waited_for_io(&mut self) {
        self.iowait_ns += std::mem::take(&mut self.last_blocked_ns);
    }

    #[inline(always)]
    pub fn switch_in(&mut self, now: u64, cpu: u32) {
        // No other waking came, so the early one ended this sleep as it began.
        if self.early_waking_ns.is_some() {
            self.wake(self.ledger.entered_ns, false);
        }
        self.last_blocked_ns = 0;
        if !self.ledger.try_switch_in(context!(self), NO_CUT, now, cpu) {
            self.ledger.switch_in(context!(self), now, cpu);
        }
    }

    #[inline(always)]
    pub fn switch_out(&mut self, now: u64, state: State) {
        let count = match state {
            State::RUNQUEUE => &mut self.usage.involuntary_switches,
            _ => &mut self.usage.voluntary_switches,
        };
        *count = count.wrapping_add(1);
        self.early_waking_ns
            .take_if(|woken| now.saturating_sub(*woken) > MAX_EARLY_WAKING_NS);
        if !(self.ledger).try_switch_out(context!(self), NO_CUT, now, state) {
            self.ledger.switch_out(context!(self), now, state);
        }
    }

    /// It is running on `cpu`, though no switch said so. Returns since when.
    pub fn found_running(&mut self, now: u64, cpu: u32) -> u64 {
        let (context, before_ns) = (context!(self), self.ledger.totals.ns[State::RUN.index()]);
        self.ledger.sample(context, now, cpu);
        self.ledger.booked_ns - (self.ledger.totals.ns[State::RUN.index()] - before_ns)
    }

    /// Books the time since its last event as what its CPU time proves, and moves it to `state`.
    pub fn resume(&mut self, now: u64, state: State) {
        self.ledger.state = State::UNKNOWN;
        let context = context!(self);
        self.ledger.resume(context, now, state);
    }

    /// Ends the recording. Its last state lasts until then only if the switch that ends it would have been seen.
    pub fn finish(&mut self, end_ns: u64, sees_switches: bool) {
        if self.ledger.state == State::UNKNOWN || !(self.is_dead() || sees_switches) {
            self.resume(end_ns, State::UNKNOWN);
        }
    }

    /// Its time in each state, with the present one up to `end_ns`.
    #[inline]
    pub fn times(&self, end_ns: u64) -> [u64; State::TIMED] {
        let mut times = self.ledger.totals.ns;
        if let Some(open) = times.get_mut(self.ledger.state.index()) {
            *open += end_ns.saturating_sub(self.ledger.booked_ns);
        }
        let iowait_ns = self.iowait_ns.min(times[State::BLOCKED.index()]);
        times[State::BLOCKED.index()] -= iowait_ns;
        times[State::IOWAIT.index()] += iowait_ns;
        times
    }

    /// Notes its process, before another thread can take its tid.
    pub fn settle(&mut self, tasks: &Tasks) {
        self.family = Some(self.process(tasks));
    }

    /// As it stands, or as it stood when the thread died.
    pub fn process(&self, tasks: &Tasks) -> OwningProcess {
        (self.family.clone()).unwrap_or_else(|| OwningProcess::of(self.tid, tasks))
    }
}
