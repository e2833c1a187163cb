//! The decoders and the walk, on a JVM that is made up.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::compressed::Stream;
use super::fake::{self, Call, Fake, NATIVE_CALLER};
use super::layout::{Layout, NoLayout};
use crate::stack::Arch;

fn versions() -> impl Strategy<Value = u64> {
    prop::sample::select(&[17, 21][..])
}

fn arches() -> impl Strategy<Value = Arch> {
    prop::sample::select(&[Arch::X86_64, Arch::Arm64][..])
}

fn calls() -> impl Strategy<Value = Vec<Call>> {
    let place = || (any::<u8>(), 1..=u8::MAX);
    let compiled = (prop::collection::vec(place(), 1..4), 0..8_u8, any::<bool>());
    let compiled = compiled.prop_map(|(places, spills, is_deoptimised)| Call::Compiled {
        places,
        spills,
        is_deoptimised,
    });
    prop::collection::vec(
        prop_oneof![place().prop_map(Call::Interpreted), compiled],
        1..24,
    )
}

/// Innermost first.
fn names(calls: &[Call]) -> Vec<String> {
    let places = calls.iter().flat_map(|call| match call {
        Call::Interpreted(place) => vec![*place],
        Call::Compiled { places, .. } => places.clone(),
    });
    let name = |(number, line)| format!("shop.Cart.m{number} (Cart.java:{line})");
    places.rev().map(name).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_number_comes_back(version in versions(), number: u32, shift in 0..32) {
        let mut bytes = Vec::new();
        fake::push_unsigned(&mut bytes, version, number >> shift);
        prop_assert_eq!(Stream::new(&bytes, version).unsigned(), Some(number >> shift));
        prop_assert_eq!(Stream::new(&bytes[..bytes.len() - 1], version).unsigned(), None);
    }

    #[test]
    fn a_table_of_lines_comes_back(version in versions(), lines: Vec<(u16, u16)>, shift in 0..16) {
        let lines = Vec::from_iter(lines.iter().map(|it| (it.0 >> shift, it.1 >> shift)));
        prop_assert_eq!(Stream::new(&fake::line_table(version, &lines), version).lines(), lines);
    }

    #[test]
    fn any_mix_of_frames_is_walked_out_to_native_code(version in versions(), arch in arches(), calls in calls()) {
        let mut jvm = Fake::new(version, arch);
        let registers = jvm.stack(&calls, 0);
        prop_assert_eq!(jvm.walk(&registers, true), (names(&calls), Some(NATIVE_CALLER)));
    }

    /// As a collector's barrier does, before it calls the JVM.
    #[test]
    fn so_is_one_whose_last_frame_has_pushed_registers(arch in arches(), mut calls in calls(), pushed in 2..40_u64) {
        calls.push(Call::Compiled { places: vec![(0, 1)], spills: 0, is_deoptimised: false });
        let mut jvm = Fake::new(21, arch);
        let registers = jvm.stack(&calls, pushed);
        prop_assert_eq!(jvm.walk(&registers, true), (names(&calls), Some(NATIVE_CALLER)));
    }

    #[test]
    fn no_damage_makes_a_walk_panic_or_go_on_for_ever(damage in prop::collection::vec(any::<u8>(), 0..100)) {
        fake::fuzz(&damage);
    }
}

#[test]
fn a_later_jdk_is_unknown() {
    let jvm = Fake::new(26, Arch::X86_64);
    let layout = Layout::read(&jvm.bytes, &jvm.exports);
    assert!(matches!(layout, Err(NoLayout::Unknown(what)) if what == "JDK 26"));
}
