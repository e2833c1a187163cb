//! CSV: a line for each row of each interval, under one line of headings.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;

use crate::analysis;
use crate::model::{By, Field, Figures, Interval, Name, Placement, PodName, Selection, SortKey};
use crate::sink::Output;
use crate::text::escaped;

const NAMES: [&str; 8] = [
    "time",
    "interval_ns",
    "host",
    "kind",
    "pid",
    "tid",
    "comm",
    "cgroup",
];

/// A name that neither a terminal nor a spreadsheet acts on.
pub fn text(name: &str) -> String {
    let is_formula = name.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{}", if is_formula { "'" } else { "" }, escaped(name))
}

/// What is missing is an empty cell.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map_or(String::new(), |value| value.to_string())
}

/// Writes lines in one piece.
pub fn write_lines(mut to: impl Write, lines: impl IntoIterator<Item = Vec<String>>) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    lines
        .into_iter()
        .try_for_each(|line| writer.write_record(line))?;
    Ok(to.write_all(&writer.into_inner()?)?)
}

pub struct Csv<W> {
    to: W,
    selection: Selection,
    /// The counters that have columns. Set when the headings are written, which waits for a first row.
    counters: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Default)]
struct Labels<'a> {
    host: Option<&'a Name>,
    kind: By,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a Name>,
    cgroup: Option<&'a Name>,
    pod: Option<&'a PodName>,
    exited: Option<bool>,
    process_count: Option<u64>,
    thread_count: u64,
}

impl<W: Write> Csv<W> {
    pub fn new(to: W, selection: Selection) -> Self {
        Self {
            to,
            selection,
            counters: None,
        }
    }

    fn begin(&mut self, counters: Vec<Name>) -> Result<()> {
        if self.counters.is_some() {
            return Ok(());
        }
        let headings = (NAMES.into_iter().chain(Placement::NAMES))
            .chain(PodName::PARTS)
            .chain(["exited", "process_count", "thread_count"])
            .chain(Field::ALL.map(Field::name))
            .chain(["p99_wait_ns", "max_wait_ns"])
            .chain(counters.iter().map(|name| &**name))
            .map(text)
            .collect();
        self.counters = Some(counters);
        write_lines(&mut self.to, [headings])
    }
}

fn line(interval: &Interval, labels: Labels, figures: &Figures, counters: &[Name]) -> Vec<String> {
    let name = |name: Option<&Name>| cell(name.map(|name| text(name)));
    let mut line = vec![
        cell(interval.end.map(|end| format!("{end:.3}"))),
        interval.length_ns.to_string(),
        text(labels.host.unwrap_or(&interval.origin.host)),
        labels.kind.word().into(),
        cell(labels.pid),
        cell(labels.tid),
        name(labels.comm),
        name(labels.cgroup),
    ];
    let placement = Placement::of(labels.cgroup.map(|path| &**path));
    line.extend(placement.values().map(|value| cell(value.map(text))));
    line.extend(PodName::parts(labels.pod).map(|part| cell(part.map(text))));
    line.extend([
        cell(labels.exited),
        cell(labels.process_count),
        labels.thread_count.to_string(),
    ]);
    line.extend(Field::ALL.map(|field| cell(figures.get(field))));
    line.extend([SortKey::P99Wait, SortKey::MaxWait].map(|key| cell(key.figure(figures))));
    line.extend(counters.iter().map(|name| {
        let count = figures
            .counters
            .iter()
            .find(|counter| counter.0 == *name)
            .and_then(|counter| counter.1);
        cell(
            count
                .filter(|count| !count.never_ran())
                .map(|count| count.value),
        )
    }));
    line
}

impl<W: Write + Send + 'static> Output for Csv<W> {
    fn write(&mut self, mut interval: Interval) -> Result<()> {
        let by = self.selection.by.unwrap_or_default();
        let groups = analysis::arrange(&mut interval, &self.selection);
        let mut rows: Vec<(Labels, &Figures)> = Vec::new();
        for group in groups.iter().flatten() {
            let key = |kind| (by == kind).then_some(&group.key);
            let labels = Labels {
                host: group.host.as_ref(),
                kind: by,
                comm: key(By::Comm),
                cgroup: key(By::Cgroup),
                pod: group.pod.as_ref(),
                process_count: Some(group.process_count),
                thread_count: group.thread_count,
                ..Labels::default()
            };
            rows.push((labels, &group.figures));
        }
        let mut parents = HashMap::new();
        for process in &interval.processes {
            let labels = Labels {
                host: process.host.as_ref(),
                pid: Some(process.key.pid.0),
                comm: Some(&process.comm),
                cgroup: process.cgroup.as_ref().map(|it| &it.path),
                pod: process.pod(),
                exited: Some(process.exited),
                process_count: Some(1 + process.others),
                thread_count: process.thread_count,
                ..Labels::default()
            };
            parents.insert(process.key, labels);
            rows.extend((by == By::Process).then_some((labels, &process.figures)));
        }
        for thread in &interval.threads {
            let parent = parents.get(&thread.process).copied().unwrap_or_default();
            let labels = Labels {
                kind: By::Thread,
                tid: Some(thread.tid.0),
                comm: Some(&thread.comm),
                exited: Some(thread.exited()),
                process_count: None,
                thread_count: 1,
                ..parent
            };
            rows.push((labels, &thread.figures));
        }
        if let Some((_, first)) = rows.first() {
            self.begin(
                first
                    .counters
                    .iter()
                    .map(|counter| counter.0.clone())
                    .collect(),
            )?;
        }
        let counters = self.counters.as_deref().unwrap_or_default();
        write_lines(
            &mut self.to,
            rows.into_iter()
                .map(|(labels, figures)| line(&interval, labels, figures, counters)),
        )
    }

    fn finish(&mut self) -> Result<()> {
        self.begin(Vec::new())
    }
}
