//! What is said of the row that is open.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::rows::{self, Key, Row};
use crate::model::slow::Program;
use crate::model::{Field, Interval, Threads};
use crate::render::findings::slow;
use crate::render::process_group::processes;
use crate::render::table::blame::{Habits, waits, wakers};
use crate::text::escaped;
use crate::text::units::duration;

pub fn lines(interval: &Interval, key: &Key) -> Vec<Line<'static>> {
    let Some(row) = rows::find(interval, key) else {
        return vec!["The row that is open isn't in this interval. Esc closes it.".into()];
    };
    let name = match key {
        Key::Process(_) | Key::Family(_) => processes(&row.group),
        Key::Thread(..) => format!("{} ({})", row.name, row.id),
        Key::Comm(_) | Key::Cgroup(_) => format!("{} ×{}", row.name, row.id),
    };
    let state = row
        .state
        .map(|state| format!("{} for {}", state.word(), duration(state.ns)));
    let cgroup = row
        .cgroup
        .as_ref()
        .filter(|_| !matches!(key, Key::Cgroup(_)));
    let place = state.or(cgroup.map(|cgroup| format!("in {}", cgroup.title())));
    let title = format!("{name} {}", place.unwrap_or_default());

    let mut sentences = episodes(interval, key, &row);
    sentences.extend(blame(&row, &Habits::of(interval)));
    if interval.threads.is_empty() && matches!(key, Key::Process(_)) {
        sentences.push("There are no threads: record with -L.".into());
    }
    let line = |text: &String| Line::from(escaped(text).into_owned());
    [line(&title).bold()]
        .into_iter()
        .chain(sentences.iter().map(line))
        .collect()
}

fn episodes(interval: &Interval, key: &Key, row: &Row) -> Vec<String> {
    const SHOWN: usize = 3;
    let Some(mut own) = interval.slow.clone() else {
        return Vec::new();
    };
    let is_its_program = |(comm, cgroup): &Program| match key {
        Key::Cgroup(path) => cgroup.as_deref() == Some(path),
        Key::Comm(name) => comm == name,
        _ => (comm, cgroup) == (&row.group.comm, &row.group.cgroup),
    };
    let is_its = |group: &Threads| match key {
        Key::Thread(_, tid, ..) => group.tid == Some(*tid),
        Key::Process(process) => group.processes.pids.contains(&process.pid),
        _ => is_its_program(&group.program()),
    };
    let is_one = matches!(key, Key::Thread(..) | Key::Process(_));
    own.retain(is_its, |program| !is_one && is_its_program(program));
    slow::lines(&own, SHOWN)
}

fn blame(row: &Row, habits: &Habits) -> Vec<String> {
    let Some(blame) = &row.figures.blame else {
        return vec!["There is no blame: record with --blame.".into()];
    };
    let waited = duration(row.figures.or_zero(Field::Runqueue));
    let parts = [
        (
            format!("Waited {waited} for a CPU"),
            waits(&blame.waited_for, &row.group, habits, row.quota.as_deref()),
        ),
        (
            "Sleeps that ended".into(),
            wakers(&blame.woken_by, &row.group, habits),
        ),
    ];
    let parts = parts.into_iter().filter(|part| !part.1.is_empty());
    parts
        .map(|(opening, shares)| format!("{opening}: {shares}."))
        .collect()
}
