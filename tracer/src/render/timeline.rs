//! A line for each interval, with its worst victim and the culprit.

use std::io::{BufWriter, Write};

use anyhow::Result;
use serde_json::Value;

use super::csv;
use super::process_group::named;
use crate::analysis::TimelineEntry;
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::json;
use crate::text::units::{duration, local, percent};

pub fn render(timeline: &[TimelineEntry], screen: Screen) -> String {
    let text = |heading, importance, cell: &dyn Fn(&TimelineEntry) -> Option<String>| {
        Column::text(
            heading,
            importance,
            timeline.iter().map(|entry| cell(entry).unwrap_or_default()),
        )
    };
    let number = |heading: &str, importance, cell: &dyn Fn(&TimelineEntry) -> Option<String>| {
        Column::number(
            heading,
            importance,
            timeline
                .iter()
                .map(|entry| (cell(entry).unwrap_or("-".into()), Style::Plain)),
        )
    };
    let day = |entry: Option<&TimelineEntry>| Some(local(entry?.end?, "%F"));
    let date = if day(timeline.first()) == day(timeline.last()) {
        ""
    } else {
        "%F "
    };
    let is_brief = timeline
        .first()
        .is_some_and(|first| first.length_ns < 950_000_000);
    let clock = &format!("{date}%T{}", if is_brief { "%.3f" } else { "" });
    let mut columns = vec![text("TIME", 100, &|entry| Some(local(entry.end?, clock)))];
    if timeline.iter().any(|entry| entry.host != timeline[0].host) {
        columns.push(text("HOST", 90, &|entry| Some(entry.host.to_string())));
    }
    columns.push(number("BUSY", 50, &|entry| entry.busy_share.map(percent)));
    for (at, state) in TimelineEntry::STATES.into_iter().enumerate() {
        columns.push(number(&state.word().to_uppercase(), 40, &|entry| {
            entry.sums[at].filter(|&ns| ns > 0).map(duration)
        }));
    }
    columns.extend([
        text("VICTIM", 99, &|entry| {
            Some(named(&entry.victim.as_ref()?.group))
        }),
        number("LOST", 95, &|entry| {
            Some(duration(entry.victim.as_ref()?.lost_ns))
        }),
        text("IN", 80, &|entry| {
            Some(entry.victim.as_ref()?.state.word().into())
        }),
        text("CULPRIT", 98, &|entry| {
            let victim = entry.victim.as_ref()?;
            Some(named(victim.culprit.as_ref()?) + if victim.is_guess { "?" } else { "" })
        }),
    ]);
    let is_guess =
        |entry: &TimelineEntry| entry.victim.as_ref().is_some_and(|victim| victim.is_guess);
    let key = match timeline.iter().any(is_guess) {
        true => "Times are summed over threads. A ? marks a culprit that is a guess.",
        false => "Times are summed over threads.",
    };
    screen.wrap(key, Style::Plain) + &grid::render(columns, screen)
}

fn fields(entry: &TimelineEntry) -> Vec<(&'static str, Value)> {
    let victim = entry.victim.as_ref();
    let culprit = victim.and_then(|victim| victim.culprit.as_ref());
    let mut fields = vec![
        ("time", entry.end.map(|end| format!("{end:.3}")).into()),
        ("host", (*entry.host).into()),
        ("interval_ns", entry.length_ns.into()),
        ("busy_share", entry.busy_share.into()),
    ];
    fields.extend(
        TimelineEntry::STATES
            .into_iter()
            .zip(entry.sums)
            .map(|(state, ns)| (state.name(), ns.into())),
    );
    fields.extend([
        ("victim", victim.map(|victim| &*victim.group.comm).into()),
        (
            "victim_pid",
            victim.and_then(|victim| Some(victim.group.pid()?.0)).into(),
        ),
        ("lost_ns", victim.map(|victim| victim.lost_ns).into()),
        ("lost_in", victim.map(|victim| victim.state.word()).into()),
        ("culprit", culprit.map(|group| &*group.comm).into()),
        (
            "culprit_pid",
            culprit.and_then(|group| Some(group.pid()?.0)).into(),
        ),
        (
            "culprit_guessed",
            victim.is_some_and(|victim| victim.is_guess).into(),
        ),
    ]);
    fields
}

pub fn write_json(to: impl Write, timeline: &[TimelineEntry]) -> Result<()> {
    let mut to = BufWriter::new(to);
    for entry in timeline {
        json::write_line(&mut to, &Value::from_iter(fields(entry)))?;
    }
    Ok(to.flush()?)
}

pub fn write_csv(to: impl Write, timeline: &[TimelineEntry]) -> Result<()> {
    let headings = timeline.first().map(|first| {
        fields(first)
            .into_iter()
            .map(|field| field.0.into())
            .collect()
    });
    let cell = |(_, value)| match value {
        Value::String(name) => csv::text(&name),
        Value::Null => String::new(),
        number => number.to_string(),
    };
    csv::write_lines(
        to,
        headings.into_iter().chain(
            timeline
                .iter()
                .map(|entry| fields(entry).into_iter().map(cell).collect()),
        ),
    )
}
