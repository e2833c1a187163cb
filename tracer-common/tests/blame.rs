use std::collections::HashMap;

use bytemuck::Zeroable;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tracer_common::blame::*;

fn store(word: &mut u64, value: u64) {
    *word = value;
}

/// What owner 1 is left with, of waits that are each an owner and microseconds.
fn first_owners_us(waits: impl Iterator<Item = (u32, u64)>) -> u64 {
    let mut blame = ThreadBlame::zeroed();
    for (owner, us) in waits {
        blame
            .epoch(1)
            .unwrap()
            .waited_for
            .credit(Owner(owner), us * 1000);
    }
    let epoch = blame.epochs[0];
    let parts = epoch.culprits.into_iter().zip(epoch.waited_ns);
    parts
        .filter(|part| part.0.0 == 1)
        .map(|part| part.1 / 1000)
        .sum()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_wait_is_divided_by_overlap(
        slices in prop::collection::vec((1..5_u32, 0..9_usize), 1..SLICES),
        from in 0..200_usize,
        length in 0..200_usize,
    ) {
        let (mut log, mut holders) = (CpuLog::zeroed(), Vec::new());
        for (owner, ns) in slices {
            log.hand_to(Owner(owner), 0, holders.len() as u64, store);
            holders.extend(vec![Owner(owner); ns]);
        }
        let to = (from + length).min(holders.len());
        let (mut truth, mut found) = (HashMap::new(), HashMap::new());
        (from..to).for_each(|ns| *truth.entry(holders[ns]).or_insert(0) += 1);
        log.divide(from as u64, to as u64, |owner, _, ns| *found.entry(owner).or_insert(0) += ns);
        prop_assert_eq!(found, truth);
    }

    #[test]
    fn a_crowd_of_small_culprits_never_pushes_out_a_large_one(crowd in prop::collection::vec(2..1000_u32, 0..200)) {
        let waits = crowd.iter().flat_map(|&owner| [(owner, 1), (1, 1000)]);
        prop_assert_eq!(first_owners_us(waits), 1000 * crowd.len() as u64);
    }
}

#[test]
fn a_large_culprit_that_comes_late_gets_a_place() {
    let early = (0..CULPRITS as u32).map(|early| (100 + early, 50));
    let late = (1000..2000).flat_map(|small| [(1, 10), (small, 1)]);
    assert_eq!(first_owners_us(early.chain(late)), 10_000);
}

#[test]
fn a_throttle_in_the_middle_of_a_wait_goes_to_neither_the_idle_cpu_nor_a_hog() {
    let (sibling, hog, own_queue) = (Owner(1), Owner(2), 0x1000);
    for (filler, filler_ns) in [(Owner::IDLE, 0), (hog, 2)] {
        // The quota runs out at 10, and is refilled at 88.
        let mut log = CpuLog::zeroed();
        for (owner, queue, ns) in [
            (sibling, own_queue, 0),
            (filler, 0x2000, 10),
            (sibling, own_queue, 90),
        ] {
            log.hand_to(owner, queue, ns, store);
        }
        let (mut wait, mut found) = (ThrottledWait::new(own_queue, 95 - 78), HashMap::new());
        log.divide(0, 95, |owner, tag, ns| {
            *found.entry(owner).or_insert(0) += wait.own(tag, ns)
        });
        log.divide(0, 95, |owner, tag, ns| {
            *found.entry(owner).or_insert(0) += wait.foreign(owner, tag, ns)
        });
        assert_eq!(
            [found[&sibling], found[&filler], wait.left_ns],
            [15, filler_ns, 2 - filler_ns]
        );
    }
}
