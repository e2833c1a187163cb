//! A host of 2,000 processes with everything on: what a week of it takes, and how soon an hour's flame graph comes from that.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant, UNIX_EPOCH};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tracer_tests::background::Background;
use tracer_tests::oracle::size_of_files;
use tracer_tests::{Tracer, Workload};

use crate::report::{digits, median, state};
use crate::tool::{EVERYTHING, cpu_ms};

const PROCESSES: usize = 2000;
const ACTIVE: usize = 50;
const COUNTS: [u64; 2] = [2, 12];
const INTERVALS_AN_HOUR: u64 = 360;
const HOURS: u64 = 7 * 24;

pub fn run() {
    let _sleepers = Background::script(&format!(
        "for _ in $(seq {}); do sleep 999 & done; wait",
        PROCESSES - ACTIVE
    ));
    let mut active = Vec::from_iter((0..ACTIVE).map(|_| Workload::ready("serve")));
    active.iter_mut().for_each(Workload::go);
    std::thread::sleep(Duration::from_secs(10));
    let runs = COUNTS.map(|count| {
        let (directory, own) = (tempfile::tempdir().unwrap(), std::process::id());
        let flags =
            format!("--tree {own} --interval 10s --count {count} --rotate 1000d --keep 3000d");
        (
            Tracer::run(&format!(
                "{EVERYTHING} {flags} --dir {}",
                directory.path().display()
            )),
            directory,
        )
    });
    let [short, long] = runs.map(|(tracer, directory)| (tracer.finish(), directory).1);
    drop(active);
    let [first, all] = [&short, &long].map(|it| size_of_files(it.path()));
    let hour = first + (all - first) * (INTERVALS_AN_HOUR - COUNTS[0]) / (COUNTS[1] - COUNTS[0]);
    state(
        "a week of `--dir` with everything on",
        &format!("{} MB", digits((hour * HOURS) as f64 / 1e6)),
        "",
    );

    let week = tempfile::tempdir().unwrap();
    let since = repeat(long.path(), week.path());
    let line = format!(
        "tracer profile -i {} --since {since} --until {} -o /dev/null --format svg",
        week.path().display(),
        since + SignedDuration::from_hours(1)
    );
    let seconds = |_| {
        let start = Instant::now();
        cpu_ms(&line);
        start.elapsed().as_secs_f64()
    };
    state(
        "an hour's flame graph from such a week",
        &format!("{} s", digits(median((0..3).map(seconds).collect()))),
        "",
    );
}

/// Writes a file for each hour of a week, from the dumps in `from`. Returns the start of the middle hour. It and its neighbours are whole.
fn repeat(from: &Path, to: &Path) -> Timestamp {
    let mut files = fs::read_dir(from).unwrap().map(|it| it.unwrap().path());
    let file = files
        .find(|path| path.extension().is_some_and(|it| it == "zst"))
        .unwrap();
    let text = String::from_utf8(zstd::decode_all(File::open(file).unwrap()).unwrap()).unwrap();
    let head = |line: &str| {
        serde_json::from_str::<Value>(line)
            .map(|it| format!(r#""seq":{},"time":{}"#, it["seq"], it["time"]))
            .unwrap()
    };
    let dumps = Vec::from_iter(
        text.lines()
            .map(|line| line.split_once(&head(line)).unwrap()),
    );
    let time = |seq: u64| Timestamp::from_second(1_700_000_000 + 10 * seq as i64).unwrap();
    for hour in 0..HOURS {
        let mut packer = zstd::Encoder::new(
            File::create(to.join(format!("{hour:03}.jsonl.zst"))).unwrap(),
            3,
        )
        .unwrap();
        packer
            .window_log(22)
            .and_then(|()| packer.long_distance_matching(true))
            .unwrap();
        let count = if hour.abs_diff(HOURS / 2) <= 1 {
            INTERVALS_AN_HOUR
        } else {
            2
        };
        for seq in (0..count).map(|at| hour * INTERVALS_AN_HOUR + at) {
            let (start, rest) = dumps[seq as usize % dumps.len()];
            writeln!(
                packer,
                r#"{start}"seq":{seq},"time":"{:.3}"{rest}"#,
                time(seq)
            )
            .unwrap();
        }
        let end = UNIX_EPOCH
            + Duration::from_secs(time((hour + 1) * INTERVALS_AN_HOUR - 1).as_second() as u64);
        packer.finish().unwrap().set_modified(end).unwrap();
    }
    time(HOURS / 2 * INTERVALS_AN_HOUR)
}
