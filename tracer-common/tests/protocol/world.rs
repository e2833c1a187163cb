//! A simulated kernel with one thread, its reader, and a plain timeline of what the thread did.

use std::cell::Cell;

use bytemuck::Zeroable;
use tracer_common::memory::Memory;
use tracer_common::snapshot::{self, OPEN_END_NS, Publisher, Writer};
use tracer_common::*;

const BORN_NS: u64 = 1000;

/// The kernel's side of one thread.
pub struct Kernel {
    state: Cell<State>,
    pub usage: Cell<Usage>,
    pub memory: Cell<Memory>,
    throttle_clock_ns: Cell<u64>,
    window: Cell<Window>,
    saved: Cell<Ledger>,
    saved_at_ns: Cell<u64>,
    pub missed: Cell<u64>,
}

impl Writer<Ledger> for &Kernel {
    fn with_copy(self, change: impl FnOnce(&mut Ledger)) {
        let mut copy = self.saved.get();
        change(&mut copy);
        self.saved.set(copy);
    }
    fn stamp(self, cut_ns: u64, _: &Ledger) {
        self.saved_at_ns.set(cut_ns);
    }
}

impl TaskContext for &Kernel {
    fn window(self) -> Window {
        self.window.get()
    }
    fn usage(self) -> Usage {
        self.usage.get()
    }
    fn memory(self) -> Memory {
        self.memory.get()
    }
    fn is_on_cpu(self) -> bool {
        self.state.get() == State::RUN
    }
    fn quota_mark(self) -> QuotaMark {
        QuotaMark {
            queue: 1,
            clock_ns: self.throttle_clock_ns.get(),
        }
    }
    fn quota_clock_ns(self, _: u64) -> u64 {
        self.throttle_clock_ns.get()
    }
    fn count_missed(self) {
        self.missed.update(|count| count + 1);
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Pass {
        ns: u64,
        is_throttled: bool,
    },
    /// The thread takes its next step. A running one leaves for `state`.
    Move {
        state: State,
        is_delivered: bool,
    },
    SpuriousWakeup,
    /// A running thread reads some pages, and then is in reclaim, waits for a refault, or has enough memory.
    Page {
        pages: u64,
        is_stalled: bool,
        is_reclaiming: bool,
    },
    /// If the cut has passed, the reader reads it, with or without an event between its two loads.
    Read {
        next_in_ns: i64,
        is_interrupted: bool,
    },
}

pub struct World {
    pub kernel: Kernel,
    ledger: Ledger,
    tracker: DeltaTracker,
    now: u64,
    /// The truth: each state with its start, and the throttled time.
    timeline: Vec<(u64, State)>,
    pub throttled_ns: u64,
    pub stalled_ns: u64,
    pub intervals: Vec<(Window, Totals)>,
    holdups: u32,
}

impl Publisher for World {
    type Error = std::convert::Infallible;

    fn now_ns(&mut self) -> u64 {
        self.now
    }

    fn set_end(&mut self, end_ns: u64) {
        if end_ns != OPEN_END_NS {
            self.hold_up();
        }
        self.kernel
            .window
            .update(|window| Window { end_ns, ..window });
        self.hold_up();
    }

    fn recover(&mut self) -> Result<(), Self::Error> {
        if self.kernel.saved_at_ns.take() > self.kernel.window.get().start_ns {
            self.tracker.keep_longest_wait(&self.kernel.saved.get());
        }
        Ok(())
    }
}

impl World {
    pub fn live(steps: &[Step]) -> Self {
        let kernel = Kernel {
            state: State::RUNQUEUE.into(),
            usage: Cell::default(),
            memory: Cell::default(),
            throttle_clock_ns: 0.into(),
            window: Window {
                start_ns: BORN_NS,
                end_ns: BORN_NS + 20_000,
            }
            .into(),
            saved: Ledger::zeroed().into(),
            saved_at_ns: 0.into(),
            missed: 0.into(),
        };
        let mut ledger = Ledger::zeroed();
        ledger.open(&kernel, BORN_NS, State::RUNQUEUE);
        let mut world = Self {
            kernel,
            ledger,
            tracker: DeltaTracker::new(BORN_NS, Usage::default(), Default::default()),
            now: BORN_NS,
            timeline: vec![(BORN_NS, State::RUNQUEUE)],
            throttled_ns: 0,
            stalled_ns: 0,
            intervals: Vec::new(),
            holdups: 0,
        };
        steps.iter().for_each(|step| world.step(step));
        for _ in 0..3 {
            world.step(&Step::Pass {
                ns: 60_000,
                is_throttled: false,
            });
            world.step(&Step::Read {
                next_in_ns: 60_000,
                is_interrupted: false,
            });
        }
        world
    }

    pub fn step(&mut self, step: &Step) {
        let (kernel, state) = (&self.kernel, self.kernel.state.get());
        match *step {
            Step::Pass { ns, is_throttled } => {
                self.now += ns;
                let memory = kernel.memory.get();
                self.stalled_ns += ns
                    * u64::from(match state {
                        State::RUN => memory.reclaim.is_running(),
                        State::DEAD => false,
                        _ => memory.is_stalled,
                    });
                if state == State::RUN {
                    kernel.usage.update(|usage| Usage {
                        cpu_ns: usage.cpu_ns + ns,
                        ..usage
                    });
                } else if is_throttled {
                    kernel.throttle_clock_ns.update(|clock| clock + ns);
                    self.throttled_ns += if state == State::RUNQUEUE { ns } else { 0 };
                }
            }
            Step::Move {
                state,
                is_delivered,
            } => self.make_move(state, is_delivered),
            Step::SpuriousWakeup if state == State::RUN || state == State::RUNQUEUE => {
                self.ledger.wake(kernel, self.now);
            }
            Step::Read {
                next_in_ns,
                is_interrupted,
            } if self.now >= kernel.window.get().end_ns => {
                self.read(next_in_ns, is_interrupted);
            }
            Step::Page {
                pages,
                is_stalled,
                is_reclaiming,
            } if state == State::RUN => {
                let mut memory = kernel.memory.get();
                if memory.reclaim.is_running() != is_reclaiming {
                    self.ledger.mark.io = memory::Mark::UNSETTLED;
                }
                memory.io.read_bytes += pages * 4096;
                (memory.is_stalled, memory.reclaim) =
                    (is_stalled, memory.reclaim.set(is_reclaiming, self.now));
                kernel.memory.set(memory);
            }
            Step::Page { .. } | Step::SpuriousWakeup | Step::Read { .. } => {}
        }
    }

    pub fn make_move(&mut self, leaving_for: State, is_delivered: bool) {
        let (kernel, now) = (&self.kernel, self.now);
        let from = kernel.state.get();
        let to = match from {
            State::DEAD => return,
            State::RUN => leaving_for,
            State::RUNQUEUE => State::RUN,
            _ => State::RUNQUEUE,
        };
        let mut usage = kernel.usage.get();
        usage.involuntary_switches += u32::from(from == State::RUN && to == State::RUNQUEUE);
        usage.voluntary_switches += u32::from(from == State::RUN && to != State::RUNQUEUE);
        kernel.usage.set(usage);
        kernel.state.set(to);
        self.timeline.push((now, to));
        match from {
            _ if !is_delivered && to == State::DEAD => self.ledger.resume(kernel, now, to),
            _ if !is_delivered => {}
            State::RUN
                if to != State::DEAD
                    && self.ledger.try_switch_out(
                        kernel,
                        kernel.window.get().last_cut(now),
                        now,
                        to,
                    ) => {}
            State::RUN => self.ledger.switch_out(kernel, now, to),
            State::RUNQUEUE => self.ledger.switch_in(kernel, now, 0),
            _ => self.ledger.wake(kernel, now),
        }
    }

    pub fn read(&mut self, next_in_ns: i64, is_interrupted: bool) {
        let window = self.kernel.window.get();
        let end_ns = window.end_ns;
        self.kernel.window.set(Window {
            start_ns: end_ns,
            end_ns,
        });
        if self.kernel.state.get() == State::RUN {
            self.ledger.sample(&self.kernel, self.now, 0);
        } else if self.ledger.displace(0) {
            self.kernel.count_missed();
        }

        let live = self.ledger;
        if is_interrupted {
            self.make_move(State::SLEEP, true);
        }
        let is_saved = self.kernel.saved_at_ns.get() == end_ns;
        let ledger = if is_saved {
            self.kernel.saved.get()
        } else {
            live
        };
        let open_ns = match ledger.has_open_wait(end_ns) {
            true => ledger.throttled_ns(self.kernel.throttle_clock_ns.get(), end_ns),
            false => 0,
        };
        self.intervals
            .push((window, self.tracker.advance(&ledger, end_ns, open_ns)));
        // A negative time holds the reader up: before it stores the next cut, and again after.
        self.holdups = if next_in_ns < 0 { 2 } else { 0 };
        let ahead_ns = next_in_ns.unsigned_abs();
        let now = self.now;
        let choose = |soonest_ns: u64| (now + ahead_ns).max(soonest_ns - snapshot::NOTICE_NS + 1);
        let Ok(_) = snapshot::publish_cut(self, choose);
    }

    /// The thread goes through all its states while the reader is held up.
    fn hold_up(&mut self) {
        if self.holdups > 0 {
            self.holdups -= 1;
            for ns in [30_000, 25_000, 5000, 10_000] {
                self.step(&Step::Pass {
                    ns,
                    is_throttled: false,
                });
                self.make_move(State::RUNQUEUE, true);
            }
        }
    }

    /// Each stretch of the timeline: its state, its start and its end.
    pub fn stretches(&self) -> impl Iterator<Item = (State, u64, u64)> {
        let ends = self
            .timeline
            .iter()
            .skip(1)
            .map(|next| next.0)
            .chain([u64::MAX]);
        self.timeline
            .iter()
            .zip(ends)
            .map(|(&(start, state), end)| (state, start, end))
    }

    pub fn true_ns(&self, window: Window) -> [u64; State::TIMED] {
        let mut ns = [0; State::TIMED];
        for (state, start, end) in self.stretches().filter(|stretch| stretch.0 != State::DEAD) {
            ns[state.index()] += end
                .min(window.end_ns)
                .saturating_sub(start.max(window.start_ns));
        }
        ns
    }

    pub fn whole(&self) -> Window {
        Window {
            start_ns: BORN_NS,
            end_ns: self.intervals.last().unwrap().0.end_ns,
        }
    }

    pub fn sum(&self, figure: impl Fn(&Totals) -> u64) -> u64 {
        self.intervals
            .iter()
            .map(|(_, totals)| figure(totals))
            .sum()
    }

    pub fn summed_ns(&self) -> [u64; State::TIMED] {
        std::array::from_fn(|i| self.sum(|totals| totals.ns[i]))
    }
}
