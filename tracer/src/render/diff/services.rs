//! The services of a comparison.

use serde_json::{Value, json};

use crate::analysis::{Diff, ServiceChange, ServiceSide};
use crate::render::csv;
use crate::render::services::{NO_TURNS, count_or_dash, timed};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::{counted, duration, rate};

/// Every figure of a comparison is given for each of these.
pub const SIDES: [&str; 3] = ["before", "after", "change"];

type Figure = fn(&ServiceSide) -> Option<f64>;

/// What JSON and CSV have.
const FIGURES: [(&str, Figure); 6] = [
    ("count", |it| Some(it.requests.count as f64)),
    ("per_second", |it| Some(it.per_second)),
    ("p50_ns", |it| Some(it.requests.percentile_ns(50)? as f64)),
    ("p99_ns", |it| Some(it.requests.percentile_ns(99)? as f64)),
    ("untimed", |it| Some(it.requests.untimed as f64)),
    ("open", |it| Some(it.requests.open as f64)),
];

fn sides(change: &ServiceChange, figure: Figure) -> [Option<f64>; 3] {
    let [before, after] = (change.sides.each_ref()).map(|side| figure(side.as_ref()?));
    [
        before,
        after,
        after.zip(before).map(|(after, before)| after - before),
    ]
}

pub fn render(diff: &Diff, top: usize, screen: Screen) -> String {
    let Some(all) = diff.services.as_ref().filter(|it| !it.is_empty()) else {
        return String::new();
    };
    let (changes, others) = all.split_at(top.min(all.len()));
    let column = |heading, importance, cell: &dyn Fn(&ServiceSide) -> String| {
        let cells = changes.iter().map(|change| {
            let [before, after] =
                (change.sides.each_ref()).map(|side| side.as_ref().map_or("n/a".into(), cell));
            (format!("{before} → {after}"), Style::Plain)
        });
        Column::number(heading, importance, cells)
    };
    let percentile = |side: &ServiceSide, percent| {
        timed(&side.requests, |it| it.percentile_ns(percent).map(duration))
    };
    let every_side = || changes.iter().flat_map(|it| it.sides.iter().flatten());
    let has_untimed = every_side().any(|it| it.requests.untimed > 0);
    let by = diff.by.word().to_uppercase();

    let mut columns = vec![
        Column::text(
            "ADDRESS",
            100,
            changes.iter().map(|it| it.address.to_string()),
        ),
        Column::text(&by, 85, changes.iter().map(|it| it.key.to_string())),
        column("REQ/S", 80, &|it| {
            timed(&it.requests, |_| Some(rate(it.per_second)))
        }),
        column("P50", 75, &|it| percentile(it, 50)),
        column("P99", 95, &|it| percentile(it, 99)),
    ];
    if every_side().any(|it| it.requests.open > 0) {
        columns.push(column("OPEN", 90, &|it| count_or_dash(it.requests.open)));
    }
    if has_untimed {
        columns.push(column("UNTIMED", 92, &|it| {
            count_or_dash(it.requests.untimed)
        }));
    }
    let unmeasured = all[0].sides.iter().position(Option::is_none);
    let notes = [
        (!others.is_empty()).then(|| {
            format!(
                "Not shown: {}.",
                counted(others.len() as u64, "other service")
            )
        }),
        has_untimed.then(|| NO_TURNS.into()),
        unmeasured.map(|side| format!("Requests were not measured {}.", SIDES[side])),
    ];
    let mut text = format!(
        "\n{}",
        screen.wrap("Services, before and after", Style::Bold)
    );
    text += &grid::render(columns, screen);
    text.extend(
        notes
            .iter()
            .flatten()
            .map(|it| screen.wrap(it, Style::Plain)),
    );
    text
}

pub fn json(change: &ServiceChange) -> Value {
    let mut row = json!({"address": &*change.address, "key": &*change.key});
    for (at, side) in SIDES.into_iter().enumerate() {
        let figures = FIGURES.into_iter();
        row[side] = figures
            .map(|(name, figure)| (name, sides(change, figure)[at]))
            .collect();
    }
    row
}

pub fn csv_headings() -> Vec<String> {
    let figures = FIGURES.into_iter();
    let figures = figures.flat_map(|(name, _)| SIDES.map(|side| format!("{name}_{side}")));
    ["address".to_owned()].into_iter().chain(figures).collect()
}

pub fn csv_cells(change: &ServiceChange) -> impl Iterator<Item = String> {
    let figures = FIGURES.into_iter();
    let figures = figures.flat_map(|(_, figure)| sides(change, figure).map(csv::cell));
    [csv::text(&change.address)].into_iter().chain(figures)
}
