//! A comparison, as a table, JSON or CSV.

mod functions;
mod services;

use std::io::Write;

use anyhow::Result;
use serde_json::{Value, json};

use self::services::SIDES;
use super::csv;
use super::figures::{figure, heading};
use crate::analysis::{Change, Diff, TimelineEntry};
use crate::dump::report::Input;
use crate::model::{Field, InputStats, SortKey};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::duration;

pub fn render(
    diff: &Diff,
    sort: SortKey,
    top_services: usize,
    caveats: &[String],
    screen: Screen,
) -> String {
    let name = |change: &Change| match &change.sides {
        _ if diff.lacks_idle => change.key.to_string(),
        [None, _] => format!("{} (new)", change.key),
        [_, None] => format!("{} (gone)", change.key),
        _ => change.key.to_string(),
    };
    let mut columns = vec![Column::text(
        &diff.by.word().to_uppercase(),
        100,
        diff.changes.iter().map(name),
    )];
    let mut keys = TimelineEntry::STATES.map(SortKey::Field).to_vec();
    keys.extend([
        SortKey::Field(Field::Throttled),
        SortKey::P99Wait,
        SortKey::Switches,
    ]);
    let has_changed = |key: &SortKey| {
        (diff.changes.iter()).any(|change| {
            diff.growth(change, *key)
                .is_some_and(|growth| growth != 0.0)
        })
    };
    let later = [Field::MemoryStall, Field::ReadBytes, Field::WriteBytes].map(SortKey::Field);
    keys.extend(later.into_iter().filter(has_changed));
    keys.extend(Some(sort).filter(|key| *key != SortKey::Active && !keys.contains(key)));
    for (key, importance) in keys.into_iter().zip((0..90).rev().step_by(2)) {
        let growths: Vec<_> = diff
            .changes
            .iter()
            .map(|change| diff.growth(change, key))
            .collect();
        if key != sort
            && growths
                .iter()
                .all(|growth| growth.is_none_or(|growth| growth == 0.0))
        {
            continue;
        }
        let importance = if key == sort { 95 } else { importance };
        let after = diff.changes.iter().map(|change| {
            (
                figure(key, diff.values(change, key)[1].map(|value| value as u64)),
                Style::Plain,
            )
        });
        let growths = growths.into_iter().map(|growth| match growth {
            Some(growth) if growth.abs() >= 1.0 => (
                format!(
                    "{}{}",
                    if growth > 0.0 { '+' } else { '-' },
                    figure(key, Some(growth.abs() as u64))
                ),
                Style::Bold,
            ),
            _ => (String::new(), Style::Dim),
        });
        columns.push(Column::number(
            &heading(key).to_uppercase(),
            importance,
            after,
        ));
        columns.push(Column::number("CHANGE", importance, growths));
    }
    let [before, after] = diff.lengths_ns.map(duration);
    let title = format!(
        "{before} before, {after} after. Each figure is the one after, per second and summed over threads, with its change."
    );
    let mut text = screen.wrap(&title, Style::Bold) + &grid::render(columns, screen);
    text += &services::render(diff, top_services, screen);
    text += &functions::render(diff, top_services, screen);
    text.extend(caveats.iter().map(|it| screen.wrap(it, Style::Warning)));
    text
}

fn name(key: SortKey) -> String {
    match key {
        SortKey::Field(field) => field.name().into(),
        latency => format!("{}_ns", latency.word()),
    }
}

fn sides(diff: &Diff, change: &Change, key: SortKey) -> [Option<f64>; 3] {
    let [before, after] = diff.values(change, key);
    [before, after, diff.growth(change, key)]
}

pub fn write_json(mut to: impl Write, diff: &Diff, inputs: [&InputStats; 2]) -> Result<()> {
    let row = |change: &Change| {
        let mut row = json!({"key": &*change.key});
        for (at, side) in SIDES.into_iter().enumerate() {
            row[side] = Diff::keys()
                .map(|key| (name(key), sides(diff, change, key)[at]))
                .collect();
        }
        row
    };
    let mut whole = json!({
        "by": diff.by.word(), "before_ns": diff.lengths_ns[0], "after_ns": diff.lengths_ns[1],
        "before_input": Input::new(inputs[0]), "after_input": Input::new(inputs[1]),
        "changes": diff.changes.iter().map(row).collect::<Value>(),
    });
    if let Some(changes) = &diff.services {
        whole["services"] = changes.iter().map(services::json).collect();
    }
    if let Some(changes) = &diff.functions {
        whole["functions"] = changes.iter().map(functions::json).collect();
    }
    let mut line = Vec::new();
    crate::text::json::write_line(&mut line, &whole)?;
    Ok(to.write_all(&line)?)
}

/// With `has_services`, their columns follow the rows', and their lines too. Each line leaves the other kind's empty.
pub fn write_csv(to: impl Write, diff: &Diff, has_services: bool) -> Result<()> {
    let mut headings = vec![diff.by.word().to_owned()];
    headings.extend(Diff::keys().flat_map(|key| SIDES.map(|side| format!("{}_{side}", name(key)))));
    let row_width = headings.len();
    if has_services {
        headings.extend(services::csv_headings());
    }
    let width = headings.len();
    let mut lines = vec![headings];
    for change in &diff.changes {
        let mut line = vec![csv::text(&change.key)];
        line.extend(Diff::keys().flat_map(|key| sides(diff, change, key).map(csv::cell)));
        line.resize(width, String::new());
        lines.push(line);
    }
    for change in diff.services.iter().flatten().filter(|_| has_services) {
        let mut line = vec![csv::text(&change.key)];
        line.resize(row_width, String::new());
        line.extend(services::csv_cells(change));
        lines.push(line);
    }
    csv::write_lines(to, lines)
}
