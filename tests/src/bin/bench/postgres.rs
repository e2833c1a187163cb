//! How much each tool's hooks slow pgbench down.
//!
//! Its rate wanders by more than that from second to second. So it runs throughout, and the hooks are attached by short turns.

use std::fs;
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracer_tests::postgres::Postgres;

use crate::hooks::Hooks;
use crate::report::{mean_and_margin, state};

const ROUNDS: usize = 500;
const TURN: Duration = Duration::from_millis(60);
/// Attaching a hook disturbs every CPU for a moment.
const SETTLING: Duration = Duration::from_millis(10);

/// Returns its start, in microseconds.
fn turn() -> u128 {
    thread::sleep(SETTLING);
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
    thread::sleep(TURN);
    start.as_micros()
}

pub fn slowdown() {
    let database = Postgres::start();
    let load = database.bench("-S -c 4 --log");
    let everything = format!(
        "tracer run --blame --slow 100ms --tree {}",
        std::process::id()
    );
    let tools = [
        &everything,
        "tracer run --requests",
        "tracer run",
        "runqlat",
    ]
    .map(Hooks::of);
    let (mut turns, mut bare) = (Vec::new(), turn());
    for which in (0..tools.len()).cycle().take(ROUNDS * tools.len()) {
        let links = tools[which].attach();
        let traced = turn();
        drop(links);
        turns.push((which, traced, [std::mem::replace(&mut bare, turn()), bare]));
    }
    // Its log is buffered.
    thread::sleep(Duration::from_secs(1));
    let log = fs::read_to_string(
        database
            .directory()
            .join(format!("pgbench_log.{}", load.pid())),
    )
    .unwrap();
    let end_us = |line: &str| {
        let mut words = line.split(' ').skip(4).map(str::parse::<u128>);
        Some(words.next()?.ok()? * 1_000_000 + words.next()?.ok()?)
    };
    let ends: Vec<_> = log.lines().filter_map(end_us).collect();
    let count = |start: u128| {
        let before = |us| ends.partition_point(|&end| end < us);
        (before(start + TURN.as_micros()) - before(start)) as f64
    };

    let [everything, requests, plain, runqlat] = [0, 1, 2, 3].map(|tool| {
        let own = turns.iter().filter(|turn| turn.0 == tool);
        let pairs: Vec<_> = own
            .map(|&(_, traced, [before, after])| {
                (count(traced), (count(before) + count(after)) / 2.0)
            })
            .collect();
        let bare = pairs.iter().map(|pair| pair.1).sum::<f64>() / pairs.len() as f64;
        let losses: Vec<_> = pairs
            .iter()
            .map(|pair| 100.0 * (pair.1 - pair.0) / bare)
            .collect();
        let (mean, margin) = mean_and_margin(&losses);
        format!("{mean:.1} ± {margin:.1}%")
    });
    for (flags, own) in [
        ("", plain),
        (" --requests", requests),
        (" --blame --slow 100ms", everything),
    ] {
        state(
            &format!("`run{flags}`, slowdown of `pgbench -S -c 4`"),
            &own,
            &format!("runqlat: {runqlat}"),
        );
    }
}
