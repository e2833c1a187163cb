//! Chooses a table's columns, and how much each one matters when the terminal is narrow.

use super::lines::Line;
use super::span::Span;
use crate::model::{By, Field, Selection, Shown, SortKey};
use crate::render::figures::{self, figure};
use crate::text::grid::{Column, Style};
use crate::text::units::{count, duration, percent};

pub fn of(lines: &[Line], length_ns: u64, selection: &Selection, span: Span) -> Vec<Column> {
    let plain = |text: String| (text, Style::Plain);
    let by = selection.by.unwrap_or_default();
    let mut columns = Vec::new();
    if lines.iter().any(|line| line.host.is_some()) {
        let hosts = lines
            .iter()
            .map(|line| line.host.as_deref().unwrap_or("").to_owned());
        columns.push(Column::text("HOST", 88, hosts));
    }
    if matches!(by, By::Process | By::Thread) {
        let ids = lines.iter().map(|line| line.id.map(|id| id.to_string()));
        let heading = if by == By::Thread { "TID" } else { "PID" };
        columns.push(Column::number(
            heading,
            85,
            ids.map(|id| plain(id.unwrap_or_default())),
        ));
    }
    let names = lines.iter().map(|line| line.name.to_string());
    let heading = if by == By::Cgroup { "CGROUP" } else { "COMM" };
    columns.push(Column::text(heading, 100, names));

    let has_run = lines
        .iter()
        .all(|line| line.figures.get(Field::Run).is_some());
    let run = SortKey::Field(if has_run { Field::Run } else { Field::Cpu });
    for (key, column) in SortKey::columns() {
        let values: Vec<_> = lines.iter().map(|line| key.figure(&line.figures)).collect();
        let is_sorted = selection.sort == Some(key);
        let is_shown = match column.shown {
            Shown::Always => values.is_empty() || values.iter().any(Option::is_some),
            Shown::UnlessZero => values.iter().any(|&value| value > Some(0)),
            Shown::InPlaceOfRun => !has_run,
            Shown::WhenSorted => false,
        };
        if is_shown || is_sorted {
            let cells = std::iter::zip(lines, &values)
                .map(|(line, &value)| (line.figure(key), cell(key, value, length_ns).1));
            columns.push(Column::number(
                &figures::heading(key).to_uppercase(),
                if is_sorted { 95 } else { column.importance },
                cells,
            ));
        }
        if key == run && span == Span::Whole {
            let rate = |ns: u64| (ns as f64 * 1e9 / length_ns.max(1) as f64) as u64;
            let cells = values.iter().map(|ns| cell(key, ns.map(rate), length_ns));
            columns.push(Column::number("PER SEC", 82, cells));
        }
    }

    let counters = lines.first().map(|line| &line.figures.counters);
    for (name, _) in counters.into_iter().flatten() {
        columns.push(Column::number(
            &name.to_uppercase(),
            78,
            lines.iter().map(|line| counter(line, name)),
        ));
    }
    if lines.iter().any(|line| line.state.is_some()) {
        columns.push(Column::text("NOW", 45, lines.iter().map(state)));
    } else {
        let counts = lines.iter().map(|line| plain(count(line.thread_count)));
        columns.push(Column::number("THREADS", 20, counts));
    }
    let cgroups = || lines.iter().map(|line| line.cgroup.as_ref());
    if cgroups().flatten().any(|cgroup| &**cgroup != "/") {
        let has_pods = cgroups().flatten().any(|cgroup| cgroup.pod.is_some());
        let (heading, importance) = if has_pods {
            ("POD OR CGROUP", 60)
        } else {
            ("CGROUP", 10)
        };
        let names = cgroups().map(|cgroup| cgroup.map_or("", |it| it.name()).to_owned());
        columns.push(Column::text(heading, importance, names));
    }
    columns
}

fn cell(key: SortKey, value: Option<u64>, length_ns: u64) -> (String, Style) {
    let is_delay = key.column().is_some_and(|column| column.is_delay);
    let style = match value {
        None | Some(0) => Style::Dim,
        Some(ns) if is_delay && ns > length_ns / 10 => Style::Warning,
        _ => Style::Plain,
    };
    (figure(key, value), style)
}

/// A count that was scaled for multiplexing is marked with its share of the time.
fn counter(line: &Line, name: &str) -> (String, Style) {
    let found = line
        .figures
        .counters
        .iter()
        .find(|counter| &*counter.0 == name);
    match found
        .and_then(|counter| counter.1)
        .filter(|found| !found.never_ran())
    {
        None => ("n/a".into(), Style::Dim),
        Some(found) if found.running_ns < found.enabled_ns => {
            let share = percent(found.running_ns as f64 / found.enabled_ns as f64);
            (format!("({share}) {}", count(found.value)), Style::Plain)
        }
        Some(found) => cell(SortKey::Switches, Some(found.value), 0),
    }
}

fn state(line: &Line) -> String {
    line.state.map_or(String::new(), |state| {
        let about = if state.is_estimate { "~" } else { "" };
        format!("{} {about}{}", state.word(), duration(state.ns))
    })
}
