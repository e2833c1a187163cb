//! CSV: a line for each row of each interval, under one line of headings. If asked, a line for each service and call too.

use std::collections::HashMap;
use std::io::Write;

use anyhow::Result;

use crate::analysis;
use crate::model::{
    By, Fate, Field, Figures, Interval, Name, Placement, PodName, Requests, Selection, Service,
    SortKey,
};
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

type RequestFigure = fn(&Requests) -> Option<u64>;

/// The columns of a service that follow its `address`.
const REQUEST_FIGURES: [(&str, RequestFigure); 10] = [
    ("count", |it| Some(it.count)),
    ("ns", |it| Some(it.timed()?.ns)),
    ("queued_ns", |it| Some(it.timed()?.queued_ns)),
    ("p50_ns", |it| it.percentile_ns(50)),
    ("p99_ns", |it| it.percentile_ns(99)),
    ("max_ns", |it| Some(it.timed()?.latency.max_ns)),
    ("untimed", |it| Some(it.untimed)),
    ("open", |it| Some(it.open)),
    ("oldest_open_ns", |it| Some(it.oldest_open_ns)),
    ("abandoned", |it| Some(it.abandoned)),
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
    /// Only if the command itself has `--requests`, so that no program gets lines that it doesn't expect.
    has_services: bool,
    /// The counters that have columns. Set when the headings are written, which waits for a first row.
    counters: Option<Vec<Name>>,
}

#[derive(Clone, Copy, Default)]
struct Labels<'a> {
    host: Option<&'a Name>,
    kind: &'static str,
    pid: Option<u32>,
    tid: Option<u32>,
    comm: Option<&'a Name>,
    cgroup: Option<&'a Name>,
    pod: Option<&'a PodName>,
    exited: Option<bool>,
    fate: Option<Fate>,
    process_count: Option<u64>,
    thread_count: Option<u64>,
    service: Option<&'a Service>,
}

impl<W: Write> Csv<W> {
    pub fn new(to: W, selection: Selection, has_services: bool) -> Self {
        Self {
            to,
            selection,
            has_services,
            counters: None,
        }
    }

    fn begin(&mut self, counters: Vec<Name>) -> Result<()> {
        if self.counters.is_some() {
            return Ok(());
        }
        let of_services = ["address"]
            .into_iter()
            .chain(REQUEST_FIGURES.map(|it| it.0))
            .chain(["retransmissions"]);
        let headings = (NAMES.into_iter().chain(Placement::NAMES))
            .chain(PodName::PARTS)
            .chain(["exited", "process_count", "thread_count"])
            .chain(Field::ALL.map(Field::name))
            .chain(["p99_wait_ns", "max_wait_ns", "rss_bytes"])
            .chain(["exit_code", "exit_signal", "oom_killed"])
            .chain(of_services.filter(|_| self.has_services))
            .chain(counters.iter().map(|name| &**name))
            .map(text)
            .collect();
        self.counters = Some(counters);
        write_lines(&mut self.to, [headings])
    }
}

/// A service's line has no `figures`.
fn line(
    interval: &Interval,
    labels: Labels,
    figures: Option<&Figures>,
    has_services: bool,
    counters: &[Name],
) -> Vec<String> {
    let name = |name: Option<&Name>| cell(name.map(|name| text(name)));
    let mut line = vec![
        cell(interval.end.map(|end| format!("{end:.3}"))),
        interval.length_ns.to_string(),
        text(labels.host.unwrap_or(&interval.origin.host)),
        labels.kind.into(),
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
        cell(labels.thread_count),
    ]);
    line.extend(Field::ALL.map(|field| cell(figures.and_then(|it| it.get(field)))));
    let keys = [SortKey::P99Wait, SortKey::MaxWait, SortKey::Rss];
    line.extend(keys.map(|key| cell(figures.and_then(|it| key.figure(it)))));
    line.extend([Fate::code, Fate::signal].map(|part| cell(labels.fate.and_then(part))));
    line.push(cell(labels.fate.map(|it| it == Fate::OomKill)));
    if has_services {
        let requests = labels.service.map(|it| &it.requests);
        line.push(name(labels.service.map(|it| &it.address)));
        line.extend(REQUEST_FIGURES.map(|(_, figure)| cell(requests.and_then(figure))));
        let retransmissions = labels.service.and_then(|it| it.call).and(requests);
        line.push(cell(retransmissions.map(|it| it.retransmissions)));
    }
    line.extend(counters.iter().map(|name| {
        let count = (figures.iter().flat_map(|it| &it.counters))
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

impl<'a> Labels<'a> {
    fn of_service(service: &'a Service) -> Self {
        let cgroup = service.cgroup.as_ref();
        Self {
            host: service.host.as_ref(),
            kind: service.call.map_or("service", |kind| kind.word()),
            pid: Some(service.pid.0),
            comm: Some(&service.comm),
            cgroup: cgroup.map(|it| &it.path),
            pod: cgroup.and_then(|it| it.pod.as_ref()),
            process_count: Some(service.process_count()),
            service: Some(service),
            ..Self::default()
        }
    }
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
                kind: by.word(),
                comm: key(By::Comm),
                cgroup: key(By::Cgroup),
                pod: group.pod.as_ref(),
                process_count: Some(group.process_count),
                thread_count: Some(group.thread_count),
                ..Labels::default()
            };
            rows.push((labels, &group.figures));
        }
        let mut parents = HashMap::new();
        for process in &interval.processes {
            let labels = Labels {
                host: process.host.as_ref(),
                kind: By::Process.word(),
                pid: Some(process.key.pid.0),
                comm: Some(&process.comm),
                cgroup: process.cgroup.as_ref().map(|it| &it.path),
                pod: process.pod(),
                exited: Some(process.exited),
                fate: process.exit.as_ref().map(|it| it.fate),
                process_count: Some(1 + process.others),
                thread_count: Some(process.thread_count),
                ..Labels::default()
            };
            parents.insert(process.key, labels);
            rows.extend((by == By::Process).then_some((labels, &process.figures)));
        }
        for thread in &interval.threads {
            let parent = parents.get(&thread.process).copied().unwrap_or_default();
            let labels = Labels {
                kind: By::Thread.word(),
                tid: Some(thread.tid.0),
                comm: Some(&thread.comm),
                exited: Some(thread.exited()),
                fate: None,
                process_count: None,
                thread_count: Some(1),
                ..parent
            };
            rows.push((labels, &thread.figures));
        }
        let sockets = interval.services.iter().chain(&interval.calls);
        let sockets = sockets.filter(|_| self.has_services);
        let services = Vec::from_iter(sockets.flat_map(|it| analysis::by_listener(it)));
        if !rows.is_empty() || !services.is_empty() {
            let counters = rows.first().into_iter().flat_map(|(_, it)| &it.counters);
            self.begin(counters.map(|counter| counter.0.clone()).collect())?;
        }
        let counters = self.counters.as_deref().unwrap_or_default();
        let lines = (rows
            .into_iter()
            .map(|(labels, figures)| (labels, Some(figures))))
        .chain(services.iter().map(|it| (Labels::of_service(it), None)))
        .map(|(labels, figures)| line(&interval, labels, figures, self.has_services, counters));
        write_lines(&mut self.to, lines)
    }

    fn finish(&mut self) -> Result<()> {
        self.begin(Vec::new())
    }
}
