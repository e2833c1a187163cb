//! Puts each wait in a thread's ledger under the stack at the switch that began it.

use tracer_common::State;

use super::events::Events;
use super::sums::{Sums, Thread};
use super::traces::Trace;

/// A thread's time in each state, by the state's index.
pub type Times = [u64; State::TIMED];

/// How far one thread's ledger has been put in the sums.
#[derive(Default)]
pub struct Progress {
    booked: Times,
    /// Its key in the sums, and the padded name that this was made from.
    pub key: Option<(Thread, [u8; 16])>,
    /// The stack at its last departure from a CPU.
    pub trace: Option<Trace>,
    /// The state in which it left, until that wait is booked.
    pub left_in: Option<State>,
    /// Whether it has been seen to get a CPU since.
    pub has_arrived: bool,
    /// Whether a schedstats event has given its wait for a CPU, and its sleep.
    is_measured: [bool; 2],
    /// `sched_stat_blocked` repeats the `sched_stat_iowait` just before it.
    last_iowait_ns: Option<u64>,
}

pub struct Waits {
    min_ns: u64,
    /// Whether anything but schedstats can end a wait.
    has_ends: bool,
    has_off_cpu: bool,
    sees_all_wakeups: bool,
    /// Sleeps whose end was not recorded.
    pub unended: u64,
    /// Sleeps whose wakeup should have been recorded, and was not.
    pub unwoken: u64,
}

impl Waits {
    /// It sums the waits longer than `min_ns`.
    pub fn new(events: &Events, min_ns: u64) -> Self {
        Self {
            min_ns,
            has_ends: events.has_wakeups || events.has_switch_records,
            has_off_cpu: events.has_off_cpu,
            sees_all_wakeups: events.has_wakeups && !events.is_per_thread,
            unended: 0,
            unwoken: 0,
        }
    }

    /// Books the waits that `times` has gained, and returns the time on a CPU that it has.
    pub fn book(
        &mut self,
        thread: Thread,
        progress: &mut Progress,
        times: Times,
        sums: &mut Sums,
    ) -> u64 {
        let mut gained = times;
        for index in 0..State::TIMED {
            gained[index] = times[index].saturating_sub(progress.booked[index]);
        }
        progress.booked = times;
        let unknown_ns = std::mem::take(&mut gained[State::UNKNOWN.index()]);
        let run_ns = std::mem::take(&mut gained[State::RUN.index()]);
        let (left_in, is_measured) = (
            progress.left_in.take(),
            std::mem::take(&mut progress.is_measured),
        );
        // `--off-cpu` has the sleeps, each with the wait for a CPU after it.
        if !self.has_ends || (self.has_off_cpu && left_in != Some(State::RUNQUEUE)) {
            return run_ns;
        }
        if let Some(state) = left_in.filter(|state| state.is_asleep())
            && gained == Times::default()
        {
            if progress.has_arrived {
                gained[state.index()] = unknown_ns;
                self.unwoken += u64::from(self.sees_all_wakeups && unknown_ns > 0);
            } else {
                self.unended += 1;
            }
        }
        if !progress.has_arrived {
            gained[State::RUNQUEUE.index()] = 0;
        }
        let trace = left_in.and(progress.trace).unwrap_or_default();
        for index in 0..State::TIMED as u8 {
            let (state, ns) = (State::at(index), gained[usize::from(index)]);
            if ns > self.min_ns && !is_measured[usize::from(state.is_asleep())] {
                sums.add(thread, state, Some(trace), ns);
            }
        }
        run_ns
    }

    /// Where the ledger can't time every wait, the kernel's own measure of one takes its place.
    pub fn delay(
        &self,
        thread: Thread,
        progress: &mut Progress,
        (state, ns): (State, u64),
        sums: &mut Sums,
    ) {
        let is_repeat = progress.last_iowait_ns == Some(ns) && state == State::BLOCKED;
        progress.last_iowait_ns = (state == State::IOWAIT).then_some(ns);
        progress.is_measured[usize::from(state.is_asleep())] = true;
        if !is_repeat && (ns > self.min_ns || self.min_ns == 0) {
            sums.add(thread, state, progress.trace, ns);
        }
    }

    pub fn takes_delays(&self) -> bool {
        !self.sees_all_wakeups && !self.has_off_cpu
    }
}
