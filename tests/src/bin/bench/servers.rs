//! How much each tool's hooks slow a busy server down.
//!
//! Its rate wanders by more than that from second to second. So it runs throughout, and the hooks are attached by short turns.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tracer_tests::oracle::keyed_number;
use tracer_tests::postgres::Postgres;
use tracer_tests::redis::Redis;
use tracer_tests::tiers::Tiers;

use crate::hooks::Hooks;
use crate::report::{mean_and_margin, state};
use crate::tool::{EVERYTHING, RELEASED, RELEASED_EVERYTHING};

const ROUNDS: usize = 250;
const TURN: Duration = Duration::from_millis(60);
/// Attaching a hook disturbs every CPU for a moment.
const SETTLING: Duration = Duration::from_millis(10);
const PEER: &str = "runqlat";

/// What was seen under a tool, and in the bare turns before and after.
type Turns<T> = Vec<(String, Vec<[T; 3]>)>;

fn take_turns<T: Copy>(mut watch: impl FnMut() -> T) -> Turns<T> {
    let own = format!("--tree {}", std::process::id());
    let mut lines = vec![
        PEER.into(),
        "tracer run".into(),
        "tracer run --requests".into(),
        format!("tracer run {EVERYTHING} {own}"),
    ];
    lines.extend((RELEASED.get()).map(|_| format!("released run {RELEASED_EVERYTHING} {own}")));
    let tools = Vec::from_iter(lines.iter().map(|line| Hooks::of(line)));
    let mut turn = || {
        sleep(SETTLING);
        watch()
    };
    let (mut turns, mut bare) = (vec![Vec::new(); tools.len()], turn());
    for which in (0..tools.len()).cycle().take(ROUNDS * tools.len()) {
        let links = tools[which].attach();
        let traced = turn();
        drop(links);
        turns[which].push([traced, std::mem::replace(&mut bare, turn()), bare]);
    }
    let names = lines
        .iter()
        .map(|line| line.replace(&format!(" {own}"), ""));
    names.zip(turns).collect()
}

/// `count` gives the answers in a turn.
fn print<T>(load: &str, turns: Turns<T>, count: impl Fn(T) -> f64) {
    let mut losses = turns.into_iter().map(|(tool, turns)| {
        let counts = turns.into_iter().map(|turn| turn.map(&count));
        let pairs =
            Vec::from_iter(counts.map(|[traced, before, after]| (traced, (before + after) / 2.0)));
        let bare = pairs.iter().map(|pair| pair.1).sum::<f64>() / pairs.len() as f64;
        let losses = Vec::from_iter(pairs.iter().map(|pair| 100.0 * (pair.1 - pair.0) / bare));
        let (mean, margin) = mean_and_margin(&losses);
        (tool, format!("{mean:.1} ± {margin:.1}%"))
    });
    let peers = format!("{PEER}: {}", losses.next().unwrap().1);
    losses.for_each(|(tool, loss)| state(&format!("`{tool}`, slowdown of {load}"), &loss, &peers));
}

/// For a server that answers each request with one write.
fn by_writes(load: &str, pid: u32) {
    let writes = || keyed_number(format!("/proc/{pid}/io"), "syscw:");
    let turns = take_turns(|| {
        let (before, start) = (writes(), std::time::Instant::now());
        sleep(TURN);
        (writes() - before) as f64 / start.elapsed().as_secs_f64()
    });
    print(load, turns, |rate| rate);
}

pub fn redis() {
    let redis = Redis::start();
    by_writes("Redis under its benchmark", redis.server.pid());
}

pub fn nginx() {
    let tiers = Tiers::start();
    let _load = tiers.load(16, "static");
    by_writes("nginx under wrk", tiers.nginx.pid());
}

pub fn postgres() {
    let database = Postgres::start();
    let load = database.bench("-S -c 4 --log");
    let starts = take_turns(|| {
        let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        sleep(TURN);
        start.as_micros()
    });
    // Its log is buffered.
    sleep(Duration::from_secs(1));
    let log = database
        .directory()
        .join(format!("pgbench_log.{}", load.pid()));
    let end_us = |line: &str| {
        let mut words = line.split(' ').skip(4).map(str::parse::<u128>);
        Some(words.next()?.ok()? * 1_000_000 + words.next()?.ok()?)
    };
    let ends = Vec::from_iter(fs::read_to_string(log).unwrap().lines().filter_map(end_us));
    let before = |us| ends.partition_point(|&end| end < us);
    print("`pgbench -S -c 4`", starts, |start| {
        (before(start + TURN.as_micros()) - before(start)) as f64
    });
}
