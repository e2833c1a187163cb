//! Drives a ledger and its reader through random lives, and compares them with a plain timeline.

use std::cell::Cell;

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::memory::Memory;
use tracer_common::snapshot::{self, OPEN_END_NS, Publisher, Writer};
use tracer_common::*;

const BORN_NS: u64 = 1000;

/// The kernel's side of one thread.
struct Kernel {
    state: Cell<State>,
    usage: Cell<Usage>,
    memory: Cell<Memory>,
    throttle_clock_ns: Cell<u64>,
    window: Cell<Window>,
    saved: Cell<Ledger>,
    saved_at_ns: Cell<u64>,
    missed: Cell<u64>,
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
enum Step {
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

/// Events are lost with the first chance, and cuts are published late with the second.
fn steps(loss: f64, lateness: f64) -> impl Strategy<Value = Vec<Step>> {
    use State as S;
    let states = [
        S::RUNQUEUE,
        S::RUNQUEUE,
        S::SLEEP,
        S::BLOCKED,
        S::IOWAIT,
        S::STOPPED,
    ];
    let state = prop_oneof![30 => prop::sample::select(states.to_vec()), 1 => Just(S::DEAD)];
    let chance = prop::bool::weighted;
    let step = prop_oneof![
        // Round numbers make events fall exactly on cuts.
        4 => (0..8_u64, chance(0.3)).prop_map(|(n, is_throttled)| Step::Pass { ns: n * 5000, is_throttled }),
        4 => (state, chance(loss)).prop_map(|(state, is_lost)| Step::Move { state, is_delivered: !is_lost }),
        1 => Just(Step::SpuriousWakeup),
        2 => (0..2_u64, 0..4).prop_map(|(pages, n)| Step::Page { pages, is_stalled: n < 2, is_reclaiming: n == 0 }),
        2 => (1..12_i64, chance(lateness), chance(0.3)).prop_map(|(n, is_late, is_interrupted)| {
            Step::Read { next_in_ns: if is_late { -n * 5000 } else { n * 5000 }, is_interrupted }
        }),
    ];
    prop::collection::vec(step, 0..120)
}

struct World {
    kernel: Kernel,
    ledger: Ledger,
    tracker: DeltaTracker,
    now: u64,
    /// The truth: each state with its start, and the throttled time.
    timeline: Vec<(u64, State)>,
    throttled_ns: u64,
    stalled_ns: u64,
    intervals: Vec<(Window, Totals)>,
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
    fn live(steps: &[Step]) -> Self {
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

    fn step(&mut self, step: &Step) {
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

    fn make_move(&mut self, leaving_for: State, is_delivered: bool) {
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

    fn read(&mut self, next_in_ns: i64, is_interrupted: bool) {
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
    fn stretches(&self) -> impl Iterator<Item = (State, u64, u64)> {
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

    fn true_ns(&self, window: Window) -> [u64; State::TIMED] {
        let mut ns = [0; State::TIMED];
        for (state, start, end) in self.stretches().filter(|stretch| stretch.0 != State::DEAD) {
            ns[state.index()] += end
                .min(window.end_ns)
                .saturating_sub(start.max(window.start_ns));
        }
        ns
    }

    fn whole(&self) -> Window {
        Window {
            start_ns: BORN_NS,
            end_ns: self.intervals.last().unwrap().0.end_ns,
        }
    }

    fn sum(&self, figure: impl Fn(&Totals) -> u64) -> u64 {
        self.intervals
            .iter()
            .map(|(_, totals)| figure(totals))
            .sum()
    }

    fn summed_ns(&self) -> [u64; State::TIMED] {
        std::array::from_fn(|i| self.sum(|totals| totals.ns[i]))
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn with_every_event_each_interval_is_exact_however_late_the_reader_is(steps in steps(0.0, 0.3)) {
        let world = World::live(&steps);
        for (window, totals) in &world.intervals {
            prop_assert_eq!(totals.ns, world.true_ns(*window));
            let (mut waits, mut max_ns) = ([0; BUCKETS], 0);
            for (state, start, end) in world.stretches() {
                if state == State::RUNQUEUE && (window.start_ns..window.end_ns).contains(&end) {
                    waits[bucket_of(end - start)] += 1;
                    max_ns = max_ns.max(end - start);
                }
            }
            prop_assert_eq!((totals.waits, totals.max_wait_ns), (waits, max_ns));
        }
        prop_assert_eq!(world.kernel.missed.get(), 0);
        prop_assert!(world.sum(|totals| totals.throttled_ns) <= world.throttled_ns);
    }

    #[test]
    fn time_is_conserved_whatever_is_missed_or_late(steps in steps(0.2, 0.2)) {
        let world = World::live(&steps);
        for (window, totals) in &world.intervals {
            prop_assert_eq!(totals.ns.iter().sum::<u64>(), world.true_ns(*window).iter().sum::<u64>());
            prop_assert!(totals.throttled_ns <= totals.ns[State::RUNQUEUE.index()]);
        }
    }

    #[test]
    fn intervals_add_up_however_late_the_cuts_are(steps in steps(0.0, 0.4)) {
        let world = World::live(&steps);
        prop_assert_eq!(world.summed_ns(), world.true_ns(world.whole()));
    }

    #[test]
    fn the_kernels_own_totals_survive_missed_events(steps in steps(0.3, 0.0)) {
        let mut world = World::live(&steps);
        for _ in 0..3 {
            world.make_move(State::DEAD, true);
        }
        world.step(&Step::Pass { ns: 60_000, is_throttled: false });
        world.read(1, false);
        let usage = world.kernel.usage.get();
        prop_assert_eq!(world.sum(|totals| totals.usage.cpu_ns), usage.cpu_ns);
        let voluntary = world.sum(|totals| totals.usage.voluntary_switches.into());
        prop_assert_eq!(voluntary, usage.voluntary_switches.into());
    }

    #[test]
    fn stalls_and_bytes_add_up_exactly_however_late_the_cuts_are(steps in steps(0.0, 0.3)) {
        let mut world = World::live(&steps);
        for _ in 0..3 {
            world.make_move(State::DEAD, true);
        }
        for _ in 0..3 {
            world.step(&Step::Pass { ns: 60_000, is_throttled: false });
            world.read(1, false);
        }
        prop_assert_eq!(world.sum(|totals| totals.memory_stall_ns), world.stalled_ns);
        prop_assert_eq!(world.sum(|totals| totals.io.read_bytes), world.kernel.memory.get().io.read_bytes);
    }

    #[test]
    fn nothing_is_wrong_in_silence(mut steps in steps(0.1, 0.0)) {
        // A spurious wakeup after a missed one looks just like the real one.
        steps.retain(|step| !matches!(step, Step::SpuriousWakeup));
        let mut world = World::live(&steps);
        // A loss shows at the next switch.
        for _ in 0..3 {
            world.make_move(State::SLEEP, true);
        }
        let is_exact = world.summed_ns() == world.true_ns(world.whole());
        prop_assert!(is_exact || world.kernel.missed.get() > 0);
    }

    #[test]
    fn a_wait_is_below_its_buckets_bound_and_not_below_the_one_before(wait_ns in (0..37_u32, 0..3_u64).prop_map(|(e, d)| 2_u64.pow(e) + d - 1)) {
        let bucket = bucket_of(wait_ns);
        prop_assert!(wait_ns < bucket_bound_ns(bucket));
        prop_assert!(bucket == 0 || wait_ns >= bucket_bound_ns(bucket - 1));
    }
}

#[test]
fn a_throttled_wait_that_spans_cuts_is_shared_among_them() {
    let wait = [
        Step::Pass {
            ns: 20_000,
            is_throttled: true,
        },
        Step::Read {
            next_in_ns: 20_000,
            is_interrupted: false,
        },
    ];
    let run = Step::Move {
        state: State::RUN,
        is_delivered: true,
    };
    let world = World::live(&[&wait[..], &wait, &[run]].concat());
    let throttled: Vec<_> = world
        .intervals
        .iter()
        .map(|(_, totals)| totals.throttled_ns)
        .collect();
    assert_eq!(throttled, [20_000, 20_000, 0, 0, 0]);
}

#[test]
fn the_kernels_states_map_to_the_six() {
    let of = |state| State::of_sleeper(state, false, false);
    assert_eq!([0x1, 0x402, 0x40, 0x2001].map(of), [State::SLEEP; 4]);
    assert_eq!([0x2, 0x102, 0x1000].map(of), [State::BLOCKED; 3]);
    assert_eq!([0x104, 0x8, 0x8000].map(of), [State::STOPPED; 3]);
    assert_eq!(State::of_sleeper(0x2, true, false), State::IOWAIT);
    assert_eq!(State::of_sleeper(0x1, true, false), State::SLEEP);
    assert_eq!(State::of_sleeper(0x1, false, true), State::STOPPED);
    assert_eq!(State::of_sleeper(0x2102, false, true), State::BLOCKED);
}

#[test]
fn a_spinner_whose_switch_in_was_missed_ran_and_did_not_wait() {
    let pass = |ns| Step::Pass {
        ns,
        is_throttled: false,
    };
    let unseen = Step::Move {
        state: State::RUN,
        is_delivered: false,
    };
    let read = Step::Read {
        next_in_ns: 20_000,
        is_interrupted: false,
    };
    let world = World::live(&[pass(5000), unseen, pass(16_000), read]);
    let (window, totals) = &world.intervals[0];
    assert_eq!(totals.ns, world.true_ns(*window));
    assert_eq!(world.kernel.missed.get(), 1);
}
