//! How long the page of a day takes to open in a browser, and to answer a click.

use std::time::Instant;

use tracer_tests::browser::Browser;
use tracer_tests::day::Day;
use tracer_tests::tools::tracer_on;

use crate::report::{digits, median, state};

const ROUNDS: usize = 7;

fn ms(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

pub fn run() {
    let directory = tempfile::tempdir().unwrap();
    let [dumps, page] = ["day.jsonl", "day.html"].map(|name| directory.path().join(name));
    let day = Day {
        host: "bench",
        processes: 500,
        burst: Some(4000),
    };
    day.write(&dumps, 0..8640);
    let writing = ms(|| {
        assert_eq!(
            tracer_on(&format!("report -o {}", page.display()), &dumps).code,
            Some(0)
        )
    });
    let megabytes = page.metadata().unwrap().len() as f64 / 1e6;
    state(
        "the page of a day: its size, and the time to write it",
        &format!("{} MB, {} s", digits(megabytes), digits(writing / 1e3)),
        "",
    );

    let mut browser = Browser::start();
    let clicks = [
        ("#rows tbody a", ""),
        ("#choice a", "Show all"),
        ("#rows th a", "p99"),
        ("#states-chart svg", ""),
    ];
    let rounds = [(); ROUNDS].map(|()| {
        let opening = ms(|| browser.open_report(&page, ""));
        let clicks = clicks.map(|(selector, words)| {
            let [left, right, y] = browser.find(selector, words);
            ms(|| browser.drag([left.midpoint(right), y], [left.midpoint(right), y]))
        });
        [&[opening][..], &clicks].concat()
    });
    let measures = [
        "opening it",
        "a click on a process",
        "on Show all",
        "on a column's heading",
        "on the chart",
    ];
    for (at, measure) in measures.into_iter().enumerate() {
        let times: Vec<_> = rounds.iter().map(|round| round[at]).collect();
        let most = times.iter().copied().fold(0.0, f64::max);
        state(
            measure,
            &format!("{} ms, at most {}", digits(median(times)), digits(most)),
            "",
        );
    }
}
