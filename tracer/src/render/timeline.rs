//! A line for each interval, with its worst victim and the culprit.

use std::io::{BufWriter, Write};

use anyhow::Result;
use serde_json::Value;

use super::csv;
use super::party::named;
use crate::analysis::Moment;
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::json;
use crate::text::units::{duration, local, percent};

pub fn render(moments: &[Moment], screen: Screen) -> String {
    let text = |heading, importance, cell: &dyn Fn(&Moment) -> Option<String>| {
        Column::text(
            heading,
            importance,
            moments
                .iter()
                .map(|moment| cell(moment).unwrap_or_default()),
        )
    };
    let number = |heading: &str, importance, cell: &dyn Fn(&Moment) -> Option<String>| {
        Column::number(
            heading,
            importance,
            moments
                .iter()
                .map(|moment| (cell(moment).unwrap_or("-".into()), Style::Plain)),
        )
    };
    let day = |moment: Option<&Moment>| Some(local(moment?.end?, "%F"));
    let date = if day(moments.first()) == day(moments.last()) {
        ""
    } else {
        "%F "
    };
    let is_brief = moments
        .first()
        .is_some_and(|first| first.length_ns < 950_000_000);
    let clock = &format!("{date}%T{}", if is_brief { "%.3f" } else { "" });
    let mut columns = vec![text("TIME", 100, &|moment| Some(local(moment.end?, clock)))];
    if moments.iter().any(|moment| moment.host != moments[0].host) {
        columns.push(text("HOST", 90, &|moment| Some(moment.host.to_string())));
    }
    columns.push(number("BUSY", 50, &|moment| moment.busy_share.map(percent)));
    for (at, state) in Moment::STATES.into_iter().enumerate() {
        columns.push(number(&state.word().to_uppercase(), 40, &|moment| {
            moment.sums[at].filter(|&ns| ns > 0).map(duration)
        }));
    }
    columns.extend([
        text("VICTIM", 99, &|moment| {
            Some(named(&moment.victim.as_ref()?.party))
        }),
        number("LOST", 95, &|moment| {
            Some(duration(moment.victim.as_ref()?.lost_ns))
        }),
        text("IN", 80, &|moment| {
            Some(moment.victim.as_ref()?.state.word().into())
        }),
        text("CULPRIT", 98, &|moment| {
            let victim = moment.victim.as_ref()?;
            Some(named(victim.culprit.as_ref()?) + if victim.is_guess { "?" } else { "" })
        }),
    ]);
    let is_guess = |moment: &Moment| moment.victim.as_ref().is_some_and(|victim| victim.is_guess);
    let key = match moments.iter().any(is_guess) {
        true => "Times are summed over threads. A ? marks a culprit that is a guess.",
        false => "Times are summed over threads.",
    };
    screen.wrap(key, Style::Plain) + &grid::render(columns, screen)
}

fn fields(moment: &Moment) -> Vec<(&'static str, Value)> {
    let victim = moment.victim.as_ref();
    let culprit = victim.and_then(|victim| victim.culprit.as_ref());
    let mut fields = vec![
        ("time", moment.end.map(|end| format!("{end:.3}")).into()),
        ("host", (*moment.host).into()),
        ("interval_ns", moment.length_ns.into()),
        ("busy_share", moment.busy_share.into()),
    ];
    fields.extend(
        Moment::STATES
            .into_iter()
            .zip(moment.sums)
            .map(|(state, ns)| (state.name(), ns.into())),
    );
    fields.extend([
        ("victim", victim.map(|victim| &*victim.party.comm).into()),
        (
            "victim_pid",
            victim.and_then(|victim| Some(victim.party.pid()?.0)).into(),
        ),
        ("lost_ns", victim.map(|victim| victim.lost_ns).into()),
        ("lost_in", victim.map(|victim| victim.state.word()).into()),
        ("culprit", culprit.map(|party| &*party.comm).into()),
        (
            "culprit_pid",
            culprit.and_then(|party| Some(party.pid()?.0)).into(),
        ),
        (
            "culprit_guessed",
            victim.is_some_and(|victim| victim.is_guess).into(),
        ),
    ]);
    fields
}

pub fn write_json(to: impl Write, moments: &[Moment]) -> Result<()> {
    let mut to = BufWriter::new(to);
    for moment in moments {
        json::write_line(&mut to, &Value::from_iter(fields(moment)))?;
    }
    Ok(to.flush()?)
}

pub fn write_csv(to: impl Write, moments: &[Moment]) -> Result<()> {
    let headings = moments.first().map(|first| {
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
            moments
                .iter()
                .map(|moment| fields(moment).into_iter().map(cell).collect()),
        ),
    )
}
