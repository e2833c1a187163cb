//! Drives a ledger and its reader through random lives, and compares them with a plain timeline.

mod world;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::*;

use self::world::{Step, World};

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
