//! Lays the screen out. Every name passes through `escaped`.

use std::collections::{HashMap, HashSet};

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Wrap};

use super::app::{App, Mode};
use super::columns::{self, Column};
use super::history::HISTORY;
use super::rows::{self, Key, Row};
use super::{detail, services};
use crate::model::{By, Field, Figures};
use crate::render::figures::figure;
use crate::render::{losses, machine};
use crate::text::units::{duration, local, percent};
use crate::text::{escaped, shorten};

/// Each state has its own glyph, so the bar reads without colour too.
const STATES: [(Field, &str, Color); 5] = [
    (Field::Run, "█", Color::Green),
    (Field::Runqueue, "▓", Color::Red),
    (Field::Blocked, "▒", Color::Magenta),
    (Field::Iowait, "░", Color::Blue),
    (Field::Stopped, "=", Color::Gray),
];
const LEVELS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

const HELP: &str = "\
↑ ↓ j k PgUp PgDn  move the cursor
Enter              open a row: its blame, and its processes or threads
Esc                close it, or clear the filter
s S                sort by the next or the previous figure
g                  group by process, comm, cgroup or thread
/                  filter by name, cgroup, pod, id or address
v                  show the services and calls, or the rows again
Space p            pause, or go on
← → Home End       step through the intervals
t                  jump to a time, such as 14:30:05 or 2m ago
q Ctrl-C           end

Figures are times within the interval, summed over threads. A full bar is
one thread for the whole interval, or all of a row's active time if that is
more. HISTORY is the active time of the last intervals, on the same scale.
RUNQ is time waiting for a CPU, and P99RUNQ the 99th percentile of one wait.
MEMORY is time stalled on memory. Pressure is the time that some thread waited.
A row such as postgres ×8 is a family, with the pid of the process above it.

Press any key.";

pub fn draw(frame: &mut Frame, app: &App) {
    let detail = app
        .path
        .last()
        .zip(app.history.present())
        .map_or(Vec::new(), |(key, interval)| detail::lines(interval, key));
    let header = header(app);
    let heights = [
        Constraint::Length(header.len() as u16),
        Constraint::Length(if detail.is_empty() { 0 } else { 7 }),
        Constraint::Fill(1),
        Constraint::Length(if app.complaint.is_some() { 2 } else { 1 }),
    ];
    let [top, middle, body, bottom] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(Paragraph::new(header), top);
    frame.render_widget(
        Paragraph::new(footer(app)).wrap(Wrap { trim: true }),
        bottom,
    );
    if app.mode == Mode::Help {
        return frame.render_widget(Paragraph::new(HELP), middle.union(body));
    }
    frame.render_widget(Paragraph::new(detail).wrap(Wrap { trim: true }), middle);
    if app.shows_services {
        let mut lines = services::lines(app, body.width, body.height);
        if lines.is_empty() {
            lines.push(no_services(app));
        }
        return frame.render_widget(Paragraph::new(lines), body);
    }
    let services = match app.path.is_empty() {
        true => services::lines(app, body.width, body.height / 3),
        false => Vec::new(),
    };
    let heights = [
        Constraint::Fill(1),
        Constraint::Length(services.len() as u16),
    ];
    let [rows, below] = Layout::vertical(heights).areas(body);
    frame.render_widget(Paragraph::new(table(app, rows)), rows);
    frame.render_widget(Paragraph::new(services), below);
}

fn no_services(app: &App) -> Line<'static> {
    let Some(interval) = app.history.present() else {
        return Line::default();
    };
    match (
        &interval.services,
        interval.health.unavailable.get("services"),
    ) {
        (Some(_), _) => "No requests.".dim().into(),
        (None, Some(reason)) => escaped(reason).into_owned().into(),
        (None, None) => "There are no services: record with --requests, or press v.".into(),
    }
}

fn header(app: &App) -> Vec<Line<'static>> {
    let history = &app.history;
    let state = match (history.is_live(), history.is_paused) {
        (true, false) => "live".into(),
        (true, true) => "paused".into(),
        (false, is_paused) => format!(
            "{} {}/{}",
            if is_paused { "paused" } else { "playing" },
            history.number + 1,
            history.len()
        ),
    };
    let mut status = Line::from(format!(" {state} ").reversed());
    match history.present() {
        None => status.push_span(" waiting for the first interval"),
        Some(interval) => {
            let time = interval
                .end
                .map_or(String::new(), |end| local(end, "%F %T"));
            let busy = interval.busy_share().map_or("n/a".into(), percent);
            status.push_span(format!(
                " {} · {time} · {} · CPUs {busy} busy",
                shorten(&escaped(&interval.origin.host), 16),
                duration(interval.length_ns)
            ));
            if let Some(reason) = interval.health.unavailable.get("processes") {
                status = Line::from(escaped(reason).into_owned().yellow());
            }
        }
    }
    let mut legend = Line::default();
    for (state, glyph, color) in STATES {
        legend.extend([glyph.fg(color), format!("{} ", state.word()).into()]);
    }
    legend.push_span(format!("· by {} · sort {}", app.by.word(), app.sort.word()).bold());
    let mut losses = history.present().map_or(Vec::new(), |interval| {
        losses::phrases(interval, interval.figures())
    });
    let gap = history.gap_ns().map(duration);
    losses.extend(gap.map(|gap| format!("no dumps for {gap} before this")));
    let losses = (!losses.is_empty()).then(|| losses.join(" · ").yellow().into());
    let machine = history.present().and_then(|interval| {
        let phrases: Vec<_> = machine::pressure(interval)
            .into_iter()
            .chain(machine::detours(interval))
            .collect();
        (!phrases.is_empty()).then(|| phrases.join(" · ").into())
    });
    [status]
        .into_iter()
        .chain(machine)
        .chain([legend])
        .chain(losses)
        .collect()
}

fn footer(app: &App) -> Line<'static> {
    match (&app.mode, &app.complaint) {
        (_, Some(reason)) => escaped(reason).into_owned().yellow().into(),
        (Mode::Filter, _) => format!("Filter: {}_", escaped(&app.filter)).into(),
        (Mode::Jump(text), _) => format!("Jump to: {}_", escaped(text)).into(),
        _ if !app.filter.is_empty() => {
            format!("Filter: {} · Esc clears · ? help", escaped(&app.filter)).into()
        }
        _ => "? help  Enter open  s sort  g group  / filter  Space pause  ←→ step  q quit"
            .dim()
            .into(),
    }
}

fn table(app: &App, area: Rect) -> Vec<Line<'static>> {
    let (rows, cursor) = app.rows();
    let (Some(interval), Some(first)) = (app.history.present(), rows.first()) else {
        let lacks_threads = app
            .history
            .present()
            .is_some_and(|interval| interval.threads.is_empty());
        return match app.by {
            _ if !app.path.is_empty() => Vec::new(),
            By::Thread if lacks_threads && !app.history.is_live() => {
                vec!["There are no threads: record with -L, or press g.".into()]
            }
            _ => vec!["No rows.".dim().into()],
        };
    };
    let by = first.key.by();
    let room = usize::from(area.height).saturating_sub(1).max(1);
    let skipped = cursor / room * room;
    let shown = &rows[skipped..rows.len().min(skipped + room)];

    let (columns, spare) = columns::fitting(area.width.into(), app.sort, shown);
    let history_width = (spare / 4).min(HISTORY);
    let bar_width = (spare * 3 / 10).min(40);
    let name_width = spare - history_width - bar_width;
    let (id, name) = [
        ("PID", "COMM"),
        ("TID", "THREAD"),
        ("PROCS", "COMM"),
        ("PROCS", "CGROUP"),
    ][by as usize];
    let headings: String = columns
        .iter()
        .map(|&Column { heading, width, .. }| format!("{heading:>width$}"))
        .collect();
    let mut lines = vec![
        Line::from(format!(
            "{id:>7} {name:name_width$} {:bar_width$}{headings} HISTORY",
            "STATES"
        ))
        .bold(),
    ];

    let histories = histories(app, shown, by, history_width);
    for (at, row) in (skipped..).zip(shown) {
        let name = shorten(&escaped(&row.caption()), name_width).into_owned();
        let padding = name_width.saturating_sub(Span::raw(&name).width());
        let label = Span::from(format!("{:>7} {name}{:padding$}", row.id, ""));
        let mut line = Line::from(vec![
            if at == cursor {
                label.reversed()
            } else {
                label
            },
            " ".into(),
        ]);
        line.extend(bar(&row.figures, interval.length_ns, bar_width));
        line.extend(columns.iter().map(|&Column { key, width, .. }| {
            Span::from(format!("{:>width$}", figure(key, key.figure(&row.figures))))
        }));
        line.push_span(format!(" {}", sparkline(&histories[&row.key])).cyan());
        lines.push(line);
    }
    lines
}

fn bar(figures: &Figures, length_ns: u64, width: usize) -> Vec<Span<'static>> {
    let times = STATES.map(|(state, ..)| figures.or_zero(state) as f64);
    let full = times.iter().sum::<f64>().max(length_ns as f64).max(1.0);
    let (mut spans, mut sum, mut drawn) = (Vec::new(), 0.0, 0);
    for ((_, glyph, color), ns) in STATES.into_iter().zip(times) {
        sum += ns;
        let end = ((sum / full * width as f64).round() as usize).clamp(drawn, width);
        spans.push(glyph.repeat(end - drawn).fg(color));
        drawn = end;
    }
    spans.push("·".repeat(width - drawn).dark_gray());
    spans
}

/// How many threads of each row were active in each of the last intervals.
fn histories(app: &App, rows: &[Row], by: By, width: usize) -> HashMap<Key, Vec<f64>> {
    let keys: HashSet<_> = rows.iter().map(|row| row.key.clone()).collect();
    let mut histories: HashMap<_, _> = keys
        .iter()
        .map(|key| (key.clone(), vec![0.0; width]))
        .collect();
    let recent: Vec<_> = app.history.recent().collect();
    for (at, interval) in (0..width).rev().zip(recent.into_iter().rev()) {
        for (key, ns) in rows::activity(interval, &keys, by) {
            histories
                .entry(key)
                .and_modify(|history| history[at] += ns as f64 / interval.length_ns.max(1) as f64);
        }
    }
    histories
}

fn sparkline(values: &[f64]) -> String {
    let full = values.iter().copied().fold(1.0, f64::max);
    values
        .iter()
        .map(|value| LEVELS[((value / full * 8.0).ceil() as usize).min(8)])
        .collect()
}
