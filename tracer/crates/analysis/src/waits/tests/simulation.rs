//! Holds the chains against a plain simulation, which explains one tick of one thread at a time.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::State;

use super::script::who;
use crate::model::Field;
use crate::model::event::{Event, IDLE, Listener, NoNames, Wait, Waker, Wakeup};
use crate::model::explanation::{End, Explanation};
use crate::waits::{Investigation, Rules};

/// Long enough that no run is taken for a moment.
const TICK_NS: u64 = 2_000_000;
const THREADS: usize = 6;
const CPUS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doing {
    Run(usize),
    Queued(usize),
    /// With who ends it, once that is known. The thread itself stands for a timer.
    Asleep(State, Option<usize>),
}

/// Pids and states, why the path ends, and who had the CPU.
type Outline = (Vec<(u32, usize)>, Option<String>, Option<u32>);

#[derive(Default)]
struct World {
    /// What each thread did in each tick.
    ticks: Vec<[Doing; THREADS]>,
    events: Vec<(u64, Event)>,
}

fn tid(thread: usize) -> u32 {
    thread as u32 + 1
}

impl World {
    /// One thing happens at the start of each tick, if it can.
    fn of(moves: &[(u8, usize, usize)]) -> Self {
        let mut world = Self::default();
        let mut now: [_; THREADS] = std::array::from_fn(|thread| match thread {
            ..CPUS => Doing::Run(thread),
            _ => Doing::Asleep(State::SLEEP, None),
        });
        for (thread, doing) in now.iter().enumerate() {
            let state = if matches!(doing, Doing::Run(_)) {
                State::RUN
            } else {
                State::SLEEP
            };
            let (tid, cpu, wait) = (tid(thread), (thread % CPUS) as u32, Wait::bare(state));
            world.events.push((
                0,
                Event::Found {
                    tid,
                    cpu,
                    wait,
                    since_ns: 0,
                },
            ));
        }
        world.ticks.push(now);
        for &(kind, thread, other) in moves {
            world.act(&mut now, kind, thread, other);
            world.ticks.push(now);
        }
        world
    }

    fn act(&mut self, now: &mut [Doing; THREADS], kind: u8, thread: usize, other: usize) {
        let time_ns = self.ticks.len() as u64 * TICK_NS;
        let holder = |cpu| (0..THREADS).find(|&thread| now[thread] == Doing::Run(cpu));
        let mut switch = |cpu: usize, prev: Option<usize>, state, next: Option<usize>| {
            let event = Event::Switch {
                cpu: cpu as u32,
                prev: prev.map_or(IDLE, tid),
                wait: Wait::bare(state),
                next: next.map_or(IDLE, tid),
                throttled_ns: 0,
            };
            self.events.push((time_ns, event));
        };
        match now[thread] {
            Doing::Run(cpu) => {
                let state = [State::SLEEP, State::SLEEP, State::BLOCKED, State::IOWAIT]
                    [usize::from(kind % 4)];
                switch(cpu, Some(thread), state, None);
                now[thread] = Doing::Asleep(state, None);
            }
            Doing::Queued(cpu) if kind.is_multiple_of(4) => {
                let (tid, to) = (tid(thread), (cpu + 1) % CPUS);
                self.events.push((
                    time_ns,
                    Event::Migration {
                        tid,
                        cpu: to as u32,
                    },
                ));
                now[thread] = Doing::Queued(to);
            }
            Doing::Queued(cpu) => {
                let prev = holder(cpu);
                switch(cpu, prev, State::RUNQUEUE, Some(thread));
                prev.into_iter()
                    .for_each(|prev| now[prev] = Doing::Queued(cpu));
                now[thread] = Doing::Run(cpu);
            }
            Doing::Asleep(state, _) => {
                let (cpu, by) = (
                    usize::from(kind) % CPUS,
                    holder(other % CPUS).filter(|_| kind > 0),
                );
                let wakeup = Wakeup::by(by.map_or(Waker::Timer, |by| Waker::Thread(tid(by))));
                let (tid, to) = (tid(thread), cpu as u32);
                self.events.push((time_ns, Event::Waking { tid, wakeup }));
                self.events
                    .push((time_ns, Event::Migration { tid, cpu: to }));
                let slept = self.ticks.iter_mut().rev();
                for tick in slept.take_while(|tick| matches!(tick[thread], Doing::Asleep(..))) {
                    tick[thread] = Doing::Asleep(state, by.or(Some(thread)));
                }
                now[thread] = Doing::Queued(cpu);
            }
        }
    }

    fn explain(tick: &[Doing; THREADS], mut thread: usize) -> Outline {
        let mut steps = Vec::new();
        loop {
            let (state, end, culprit, next) = match tick[thread] {
                Doing::Run(_) => (State::RUN, None, None, None),
                Doing::Queued(cpu) => {
                    let holder = (0..THREADS).find(|&other| tick[other] == Doing::Run(cpu));
                    (State::RUNQUEUE, None, holder.map(tid), None)
                }
                Doing::Asleep(state @ State::IOWAIT, _) => (state, None, None, None),
                Doing::Asleep(state, None) => (state, Some(End::StillWaiting), None, None),
                Doing::Asleep(state, Some(by)) => {
                    (state, None, None, Some(by).filter(|&by| by != thread))
                }
            };
            steps.push((tid(thread), state.index()));
            match next {
                Some(next) => thread = next,
                None => return (steps, end.map(|end| format!("{end:?}")), culprit),
            }
        }
    }

    fn truth(&self, selected: usize) -> BTreeMap<Outline, u64> {
        let mut truth = BTreeMap::new();
        for (tick, thread) in self
            .ticks
            .iter()
            .flat_map(|tick| (0..selected).map(move |thread| (tick, thread)))
        {
            *truth.entry(Self::explain(tick, thread)).or_default() += TICK_NS;
        }
        truth
    }

    /// With a capacity, it settles whenever that is reached.
    fn investigate(&self, selected: usize, rules: Rules, capacity: Option<usize>) -> Explanation {
        let (mut investigation, names) = (Investigation::new(0, rules, 3), NoNames);
        investigation.capacity = capacity.unwrap_or(usize::MAX);
        for (at, &(time_ns, event)) in self.events.iter().enumerate() {
            investigation.add(time_ns, event);
            if at < THREADS {
                investigation.name(who(tid(at), tid(at), &format!("t{at}"), at < selected), 0);
            } else if investigation.is_full() {
                investigation.settle(&names);
            }
        }
        investigation.finish(self.ticks.len() as u64 * TICK_NS, &[], &names)
    }
}

fn outlines(explanation: &Explanation) -> BTreeMap<Outline, u64> {
    let mut found = BTreeMap::new();
    for path in &explanation.paths {
        let state = |state: Field| {
            Field::STATES
                .iter()
                .position(|&other| other == state)
                .unwrap()
        };
        let steps: Vec<_> = path
            .steps
            .iter()
            .map(|step| (step.group.processes.pids[0].0, state(step.state)))
            .collect();
        let (last, mut left_ns) = (path.cause(), path.ns);
        let end = last.end.map(|end| format!("{end:?}"));
        for (culprit, ns) in &last.culprits {
            *found
                .entry((
                    steps.clone(),
                    end.clone(),
                    Some(culprit.processes.pids[0].0),
                ))
                .or_default() += ns;
            left_ns -= ns;
        }
        *found.entry((steps, end, None)).or_default() += left_ns;
    }
    found.retain(|_, ns| *ns > 0);
    found
}

fn nothing_is_idle() -> Rules {
    Rules {
        stalled: vec![regex_lite::Regex::new(".").unwrap()],
        ..Rules::default()
    }
}

fn moves(most: usize) -> impl Strategy<Value = Vec<(u8, usize, usize)>> {
    prop::collection::vec((0..8_u8, 0..THREADS, 0..CPUS), 0..most)
}

#[track_caller]
fn assert_adds_up(explanation: &Explanation, selected: usize) {
    let paths_ns: u64 = explanation.paths.iter().map(|path| path.ns).sum();
    assert_eq!(paths_ns, explanation.episode_ns);
    let all_ns = explanation.episode_ns + explanation.idle_ns + explanation.unknown_ns;
    assert_eq!(all_ns, selected as u64 * explanation.length_ns);
    for episode in &explanation.slowest {
        assert_eq!(
            episode.paths.iter().map(|path| path.ns).sum::<u64>(),
            episode.ns
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn every_path_and_culprit_has_the_time_that_the_simulation_gives_it(moves in moves(300), selected in 1..=THREADS) {
        let world = World::of(&moves);
        prop_assert_eq!(outlines(&world.investigate(selected, nothing_is_idle(), None)), world.truth(selected));
    }

    #[test]
    fn with_little_memory_a_path_is_right_or_says_that_it_forgot(moves in moves(900), selected in 1..=THREADS, capacity in 8..200_usize) {
        let world = World::of(&moves);
        let explanation = world.investigate(selected, nothing_is_idle(), Some(capacity));
        assert_adds_up(&explanation, selected);
        let mut truth = BTreeMap::<_, u64>::new();
        world.truth(selected).into_iter().for_each(|((steps, ..), ns)| *truth.entry(steps).or_default() += ns);
        for ((steps, end, _), ns) in outlines(&explanation) {
            prop_assert!(end.as_deref() == Some("Forgotten") || truth.get(&steps) >= Some(&ns), "{steps:?} {end:?}");
        }
    }

    #[test]
    fn time_is_conserved_whatever_is_idle_and_whatever_is_missed(
        moves in moves(400),
        selected in 1..=THREADS,
        missed in prop::collection::vec(any::<prop::sample::Index>(), 0..20),
        is_told: bool,
        is_blind: bool,
        capacity in 8..400_usize,
    ) {
        let mut world = World::of(&moves);
        for index in missed {
            let at = index.index(world.events.len());
            if at >= THREADS {
                let (time_ns, _) = world.events.remove(at);
                let since_ns = time_ns.saturating_sub(20 * TICK_NS);
                world.events.splice(at..at, is_told.then_some((time_ns, Event::Lost { since_ns })));
            }
        }
        assert_adds_up(&world.investigate(selected, Rules { is_blind, ..Rules::default() }, Some(capacity)), selected);
    }
}
