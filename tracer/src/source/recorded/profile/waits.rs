//! Joins each wait in a recording to the stack at the switch that began it.
//!
//! A wait's length comes from the schedstats event that ends it, or else from its wakeup, or else from its return.

use foldhash::HashMap;
use tracer_common::State;

use super::events::Events;
use super::sums::{Sums, Thread};
use super::traces::Trace;
use crate::model::event::MAX_EARLY_WAKING_NS;

/// A thread's last departure from a CPU.
struct Departure {
    thread: Thread,
    trace: Trace,
    /// The wait that is going on, and since when. `None` once the thread is back, or a schedstats
    /// event has told of it.
    open: Option<(State, u64)>,
    /// What its wakeup says of the sleep, held until it is clear that no schedstats event follows.
    slept: Option<(State, u64)>,
    /// A waking came just before the switch.
    was_woken_early: bool,
}

pub struct Waits {
    min_ns: u64,
    /// Whether anything but schedstats can end a wait.
    has_ends: bool,
    sees_all_wakeups: bool,
    sees_all_arrivals: bool,
    departures: HashMap<u32, Departure>,
    /// When each thread was last woken without being asleep.
    early_wakings: HashMap<u32, u64>,
    /// `sched_stat_blocked` repeats the `sched_stat_iowait` just before it.
    last_iowait: HashMap<u32, u64>,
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
            sees_all_wakeups: events.has_wakeups && !events.is_per_thread,
            sees_all_arrivals: events.has_switch_records || !events.is_per_thread,
            departures: HashMap::default(),
            early_wakings: HashMap::default(),
            last_iowait: HashMap::default(),
            unended: 0,
            unwoken: 0,
        }
    }

    pub fn depart(
        &mut self,
        thread: Thread,
        trace: Trace,
        state: State,
        now: u64,
        sums: &mut Sums,
    ) {
        let was_woken_early = (self.early_wakings.get(&thread.tid))
            .is_some_and(|&woken_ns| now.saturating_sub(woken_ns) <= MAX_EARLY_WAKING_NS);
        // In a recording of some tasks alone, its arrival was not seen.
        self.arrive(thread, None, sums);
        if state == State::DEAD {
            self.departures.remove(&thread.tid);
        } else {
            let open = self.has_ends.then_some((state, now));
            self.departures.insert(
                thread.tid,
                Departure {
                    thread,
                    trace,
                    open,
                    slept: None,
                    was_woken_early,
                },
            );
        }
    }

    pub fn trace_of(&mut self, tid: u32) -> Option<&mut Trace> {
        Some(&mut self.departures.get_mut(&tid)?.trace)
    }

    pub fn wake(&mut self, tid: u32, now: u64) {
        if let Some(departure) = self.departures.get_mut(&tid)
            && let Some((state, since_ns)) = departure.open.filter(|(state, _)| state.is_asleep())
        {
            departure.slept = Some((state, now.saturating_sub(since_ns)));
            departure.open = Some((State::RUNQUEUE, now));
        } else {
            self.early_wakings.insert(tid, now);
        }
    }

    pub fn delay(&mut self, thread: Thread, state: State, ns: u64, sums: &mut Sums) {
        let is_repeat = self.last_iowait.remove(&thread.tid) == Some(ns) && state == State::BLOCKED;
        if state == State::IOWAIT {
            self.last_iowait.insert(thread.tid, ns);
        }
        if let Some(departure) = self.departures.get_mut(&thread.tid) {
            departure
                .open
                .take_if(|(open, _)| open.is_asleep() == state.is_asleep());
            departure.slept.take_if(|_| state.is_asleep());
        }
        if !is_repeat {
            self.add(thread, state, ns, sums);
        }
    }

    /// Books what no schedstats event has told of, as the thread is found back on a CPU.
    pub fn arrive(&mut self, thread: Thread, now: Option<u64>, sums: &mut Sums) {
        self.early_wakings.remove(&thread.tid);
        let Some(departure) = self.departures.get_mut(&thread.tid) else {
            return;
        };
        let (slept, open) = (departure.slept.take(), departure.open.take());
        self.unended +=
            u64::from(now.is_none() && open.is_some_and(|(state, _)| state.is_asleep()));
        let mut rest =
            (open.zip(now)).map(|((state, since_ns), now)| (state, now.saturating_sub(since_ns)));
        if let Some((state, _)) = &mut rest
            && state.is_asleep()
            && self.sees_all_wakeups
        {
            // No other waking came, so an early one ended this sleep as it began.
            match departure.was_woken_early {
                true => *state = State::RUNQUEUE,
                false => self.unwoken += 1,
            }
        }
        for (state, ns) in slept.into_iter().chain(rest.filter(|&(_, ns)| ns > 0)) {
            self.add(thread, state, ns, sums);
        }
    }

    /// Books the waits that outlast the recording.
    pub fn finish(&mut self, end_ns: u64, sums: &mut Sums) {
        let threads: Vec<_> = self
            .departures
            .values()
            .map(|departure| departure.thread)
            .collect();
        let end_ns = self.sees_all_arrivals.then_some(end_ns);
        for thread in threads {
            end_ns.inspect(|&end_ns| self.wake(thread.tid, end_ns));
            self.arrive(thread, end_ns, sums);
        }
    }

    fn add(&self, thread: Thread, state: State, ns: u64, sums: &mut Sums) {
        if ns > self.min_ns || self.min_ns == 0 {
            let trace = self
                .departures
                .get(&thread.tid)
                .map(|departure| departure.trace);
            sums.add(thread, state, trace, ns);
        }
    }
}
