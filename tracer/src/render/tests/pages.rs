//! What is merged to fit a page changes no total.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::scene::MS;
use crate::analysis::{History, Member};
use crate::model::{Field, Interval, Pid, Process, ProcessKey, Profile, Selection, Stack, Tid};
use crate::render::html::MAX_BYTES;
use crate::render::profile::flame_graph;

fn noise(seed: u64, at: u64) -> u64 {
    (seed ^ at).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40
}

/// Each of its rows is busy at some time of its own.
fn interval(seed: u64, seq: u64, rows: u32) -> Interval {
    let row = |pid: u32| {
        let noise = noise(seed, seq << 20 | u64::from(pid));
        let is_brief = pid.is_multiple_of(7);
        let mut row = Process {
            key: ProcessKey {
                pid: Pid(pid),
                start_us: seq * u64::from(is_brief),
                boot: 0,
            },
            exited: is_brief,
            thread_count: 1,
            threads_started: is_brief.into(),
            ..Process::default()
        };
        row.figures.add_to(
            Field::Run,
            Some(noise << ((u64::from(pid) % 50 == seq % 50) as u64 * 12)),
        );
        row
    };
    let mut interval = Interval {
        end: jiff::Timestamp::from_millisecond(
            (1_800_000_000_000 + seq * 1000 + noise(seed, seq) % 900) as i64,
        )
        .ok(),
        length_ns: 1000 * MS,
        processes: (1..=rows).map(row).collect(),
        ..Interval::default()
    };
    interval.origin.host = format!("host{}", seq % (1 + seed % 3)).into();
    interval
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn each_slice_has_the_intervals_that_end_in_it_however_much_is_merged(seed: u64, rows in 1..300_u32, count in 1..150_u64, every in 5..200_u64) {
        let (mut history, selection) = (History::default(), Selection::default());
        let mut intervals: Vec<_> = (0..count).map(|seq| interval(seed, seq, rows)).collect();
        intervals.rotate_left((seed % count) as usize);
        for (at, interval) in (1..).zip(&intervals) {
            history.add(interval, &selection);
            if at % every == 0 {
                history.shrink();
            }
        }
        history.finish(&selection);
        let tracks = || history.hosts.values().flat_map(|host| &host.tracks.by_member);
        let mut since = None;
        for (place, cover) in history.slices.iter() {
            let until = cover.span.map(|span| span.1);
            let within = intervals.iter().filter(|it| since < it.end && it.end <= until);
            let cells = tracks().flat_map(|(_, track)| track.cells.iter()).filter(|cell| cell.0 == place);
            prop_assert_eq!(
                cells.map(|cell| cell.1.or_zero(Field::Run)).sum::<u64>(),
                within.flat_map(Interval::figures).map(|row| row.or_zero(Field::Run)).sum::<u64>()
            );
            since = until;
        }
        for (name, host) in &history.hosts {
            for (member, track) in host.tracks.by_member.iter().filter(|it| !it.1.is_partial) {
                let own = intervals.iter().filter(|it| it.origin.host == *name).flat_map(|it| &it.processes);
                let own = own.filter(|row| Member::Process(row.key) == *member).map(|row| row.figures.or_zero(Field::Run));
                prop_assert!(!matches!(member, Member::Process(_)) || own.sum::<u64>() == track.sum(|cell| cell.or_zero(Field::Run)));
            }
        }
    }
}

#[test]
fn twenty_thousand_stacks_fit_in_a_flame_graph_with_their_time_intact() {
    let stack = |at: u64| {
        let frames = (0..40).map(|depth| {
            format!(
                "std::<T>::frame_{}",
                noise(depth, at >> 14_u64.saturating_sub(depth))
            )
            .into()
        });
        let mut stack = Stack::new(
            (Pid(1), Tid(1), "java".into()),
            Field::Run,
            frames.collect(),
        );
        stack.spans.ns = 1_000_000_000 / (at + 10);
        stack
    };
    let profile = Profile {
        stacks: (0..20_000).map(stack).collect(),
        ..Profile::default()
    };
    let svg = flame_graph::render(&profile);
    assert!(
        (MAX_BYTES / 2..MAX_BYTES).contains(&svg.len()) && svg.contains("of the time is in them"),
        "{}",
        svg.len()
    );

    // Every stack is as deep as any, so a frame's time is all in merged frames and in those of the last row.
    let tile =
        regex_lite::Regex::new(r#"class="(\w+)" x="[^"]+" y="(\d+)"[^>]* data-ns="\d+ (\d+)""#)
            .unwrap();
    let tiles: Vec<_> = tile
        .captures_iter(&svg)
        .map(|it| {
            (
                &it[1] == "merged",
                it[2].parse::<u64>().unwrap(),
                it[3].parse::<u64>().unwrap(),
            )
        })
        .collect();
    let last_row = tiles.iter().map(|tile| tile.1).max().unwrap();
    let ends = tiles.iter().filter(|tile| tile.0 || tile.1 == last_row);
    assert_eq!(
        ends.map(|tile| tile.2).sum::<u64>(),
        profile
            .stacks
            .iter()
            .map(|stack| stack.spans.ns)
            .sum::<u64>()
    );
}
