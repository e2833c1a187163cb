//! Counts as tables for people.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::tz::TimeZone;

use super::metric::{self, Metric};
use crate::counter::catalog::Known;
use crate::counter::measurement::{Measurement, ThreadCounts};
use crate::counter::{Count, Counts};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::{escaped, units};

/// The totals, then why some are missing, then the threads.
pub fn render(sample: &Measurement, screen: Screen) -> String {
    let end = sample
        .end
        .to_zoned_datetime(TimeZone::system())
        .strftime("%T");
    let length = units::duration(sample.length.as_nanos() as u64);
    let mut text = screen.flow(&[(format!("Counted for {length} to {end}"), Style::Bold)]);

    let counts = &sample.counts;
    let metrics = counts
        .iter()
        .map(|count| metric::derive(count, counts, sample.length));
    let mut columns = vec![
        Column::text(
            "EVENT",
            4,
            counts.iter().map(|count| count.name().to_owned()),
        ),
        Column::number("COUNT", 4, counts.iter().map(value)),
        Column::text(
            "DERIVED",
            1,
            metrics.map(|metric| metric.map(derived).unwrap_or_default()),
        ),
    ];
    if counts.iter().any(|count| !note(count).is_empty()) {
        columns.push(Column::text("NOTE", 2, counts.iter().map(note)));
    }
    text += &grid::render(columns, screen);
    for (reason, names) in missing(counts) {
        let line = format!("{}: {reason}", names.join(", "));
        text += &(screen.paint(&escaped(&line), Style::Warning) + "\n");
    }
    if let Some(rows) = &sample.threads {
        text += &format!("\n{}", threads(rows, counts, screen));
    }
    text
}

/// The names of the events that have no value, by reason.
fn missing(counts: &Counts) -> BTreeMap<String, Vec<&str>> {
    let mut missing: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for count in counts {
        if let Err(reason) = count.value() {
            missing
                .entry(reason.to_string())
                .or_default()
                .push(count.name());
        }
    }
    missing
}

/// The threads that ran, by the first event that has a value.
fn threads(rows: &[ThreadCounts], total: &Counts, screen: Screen) -> String {
    let events: Vec<_> = total
        .iter()
        .filter(|count| count.value().is_ok())
        .map(Count::name)
        .collect();
    let mut rows: Vec<_> = rows
        .iter()
        .filter(|row| row.counts.iter().any(|count| !count.enabled().is_zero()))
        .collect();
    rows.sort_by_key(|row| Reverse(events.first().and_then(|name| row.counts.value(name))));

    let id = |id: i32| (id.to_string(), Style::Plain);
    let name = |row: &&ThreadCounts| row.task.comm.clone() + if row.partial { " *" } else { "" };
    let mut columns = vec![
        Column::number("PID", 2, rows.iter().map(|row| id(row.task.pid))),
        Column::number("TID", 4, rows.iter().map(|row| id(row.task.tid))),
        Column::text("COMM", 3, rows.iter().map(name)),
    ];
    let cell = |count: &Count| match value(count) {
        (text, style) if is_scaled(count) => {
            (format!("{text} ({})", units::percent(count.share())), style)
        }
        cell => cell,
    };
    for &event in &events {
        columns.push(Column::number(
            event,
            1,
            rows.iter()
                .filter_map(|row| row.counts.get(event))
                .map(cell),
        ));
    }
    let text = grid::render(columns, screen);
    if rows.iter().all(|row| !row.partial) {
        return text;
    }
    let missed = |total: &Count| {
        let in_rows: u64 = rows
            .iter()
            .filter_map(|row| row.counts.value(total.name()))
            .sum();
        let missed = total.value().ok()?.saturating_sub(in_rows);
        Some((
            format!("{} {}", amount(total, missed), total.name()),
            Style::Plain,
        ))
    };
    let heading = (
        "* Counted from when it was first seen. In no row".to_owned(),
        Style::Plain,
    );
    text + &screen.flow(
        &[heading]
            .into_iter()
            .chain(total.iter().filter_map(missed))
            .collect::<Vec<_>>(),
    )
}

fn value(count: &Count) -> (String, Style) {
    match count.value() {
        Ok(value) => (amount(count, value), Style::Plain),
        Err(_) => ("-".into(), Style::Dim),
    }
}

fn amount(of: &Count, value: u64) -> String {
    if of.event.is_clock() {
        units::duration(value)
    } else {
        every_digit(value)
    }
}

/// Two runs often differ only in the later digits.
fn every_digit(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", every_digit(value / 1000), value % 1000),
    }
}

fn derived(Metric { value, unit }: Metric) -> String {
    if value >= 100.0 && !unit.starts_with('%') {
        return format!("{} {unit}", units::count(value.round() as u64));
    }
    format!(
        "{value:.2}{}{unit}",
        if unit.starts_with('%') { "" } else { " " }
    )
}

fn is_scaled(count: &Count) -> bool {
    count.value().is_ok() && count.share() < 1.0
}

fn note(count: &Count) -> String {
    let scaled = is_scaled(count).then(|| format!("scaled from {}", units::percent(count.share())));
    let user_only =
        (count.is_user_only() && count.value().is_ok()).then(|| "user space only".to_owned());
    scaled
        .into_iter()
        .chain(user_only)
        .collect::<Vec<_>>()
        .join(", ")
}

/// For `--list`.
pub fn names(known: &[Known], screen: Screen) -> String {
    let about = |known: &Known| {
        if known.aliases.is_empty() {
            known.description.clone()
        } else {
            format!("also {}", known.aliases.join(", "))
        }
    };
    let columns = vec![
        Column::text("EVENT", 3, known.iter().map(|known| known.name.clone())),
        Column::text(
            "SOURCE",
            1,
            known.iter().map(|known| known.source.to_owned()),
        ),
        Column::text("ABOUT", 2, known.iter().map(about)),
    ];
    grid::render(columns, screen)
}
