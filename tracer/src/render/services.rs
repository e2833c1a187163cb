//! Services and calls for people: the columns and the notes that a table, `top` and the page share.

use crate::analysis;
use crate::model::{Interval, Requests, Service};
use crate::text::grid::{self, Column, Screen, Style};
use crate::text::units::{count, counted, duration, percent, rate};

/// How many services a table has without `--top`.
pub const DEFAULT_TOP: usize = 10;

pub const NO_TURNS: &str = "Untimed exchanges are on connections that don't take turns, as with HTTP/2 or pipelining. They have no latency, and the other figures leave them out.";

/// A column. Its cells are not yet escaped.
pub struct Cells {
    pub heading: &'static str,
    pub is_text: bool,
    pub cells: Vec<String>,
    importance: u8,
}

/// A line for each listener, or for each of its callers, and what must be said under them.
pub struct Table {
    pub title: &'static str,
    pub columns: Vec<Cells>,
    pub notes: Vec<String>,
}

impl Table {
    /// That of services, and that of calls if there were any. There is none if requests were not asked for.
    pub fn all(total: &Interval, top: usize) -> Vec<Self> {
        let Some(services) = &total.services else {
            let reason = total.health.unavailable.get("services");
            let note = reason.map(|it| format!("Requests were not measured: {it}."));
            return Vec::from_iter(note.map(Self::of_note));
        };
        let calls = total.calls.as_ref().filter(|calls| !calls.is_empty());
        let table = |all: &Vec<_>| Self::new(&analysis::by_listener(all), total.length_ns, top);
        [services].into_iter().chain(calls).map(table).collect()
    }

    /// `services` are all calls or none, and have been summed by listener.
    pub fn new(services: &[Service], length_ns: u64, top: usize) -> Self {
        let Some(first) = services.first() else {
            return Self::of_note("No request was seen.".into());
        };
        let (shown, others) = services.split_at(top.min(services.len()));
        let has_untimed = shown.iter().any(|it| it.requests.untimed > 0);
        let watched_ns = shown.iter().filter_map(|it| it.watched_ns).max();
        // The hosts of a fleet never cover quite the same time.
        let watched_ns = watched_ns.filter(|&ns| ns < length_ns - length_ns / 20);
        let notes = [
            (!others.is_empty()).then(|| left_out(others)),
            has_untimed.then(|| NO_TURNS.into()),
            watched_ns.map(|ns| {
                let (part, whole) = (duration(ns), duration(length_ns));
                format!("Requests were measured for only {part} of the {whole}.")
            }),
        ];
        Self {
            title: first.call.map_or("Services", |_| "Calls"),
            columns: columns(shown, length_ns),
            notes: notes.into_iter().flatten().collect(),
        }
    }

    fn of_note(note: String) -> Self {
        Self {
            title: "Services",
            columns: Vec::new(),
            notes: vec![note],
        }
    }

    /// The headings and the lines, with no notes.
    pub fn grid(&self, screen: Screen) -> String {
        let column = |it: &Cells| {
            let (heading, cells) = (it.heading.to_uppercase(), it.cells.iter().cloned());
            match it.is_text {
                true => Column::text(&heading, it.importance, cells),
                false => {
                    Column::number(&heading, it.importance, cells.map(|it| (it, Style::Plain)))
                }
            }
        };
        grid::render(self.columns.iter().map(column).collect(), screen)
    }

    pub fn render(&self, screen: Screen) -> String {
        let mut text = format!("\n{}\n", screen.paint(self.title, Style::Bold));
        text += &self.grid(screen);
        text.extend(self.notes.iter().map(|it| screen.wrap(it, Style::Plain)));
        text
    }
}

fn left_out(others: &[Service]) -> String {
    let mut sum = Requests::default();
    others.iter().for_each(|it| sum.add(&it.requests));
    let [whom, what] = match others[0].call {
        Some(_) => ["other line", "call"],
        None => ["other service", "request"],
    };
    format!(
        "Not shown: {}, with {} answered and {} open.",
        counted(others.len() as u64, whom),
        counted(sum.count, what),
        sum.open
    )
}

/// A figure of the timed requests. It is `n/a` if there were only untimed exchanges, and a dash if there was nothing.
pub fn timed(requests: &Requests, figure: impl Fn(&Requests) -> Option<String>) -> String {
    match requests.timed() {
        None => "n/a".into(),
        Some(timed) if timed.count == 0 => "-".into(),
        Some(timed) => figure(timed).unwrap_or_else(|| "n/a".into()),
    }
}

pub fn count_or_dash(n: u64) -> String {
    if n == 0 { "-".into() } else { count(n) }
}

/// Such as `redis (812)`, or `nginx (90) +3` if three more processes share the address.
fn process(service: &Service) -> String {
    let name = format!("{} ({})", service.comm, service.pid);
    match service.others {
        0 => name,
        others => format!("{name} +{others}"),
    }
}

fn columns(services: &[Service], length_ns: u64) -> Vec<Cells> {
    let number = |heading, importance, cell: &dyn Fn(&Service) -> String| Cells {
        heading,
        is_text: false,
        cells: services.iter().map(cell).collect(),
        importance,
    };
    let text = |heading, importance, cell: &dyn Fn(&Service) -> String| Cells {
        is_text: true,
        ..number(heading, importance, cell)
    };
    let time = |heading, importance, ns: fn(&Requests) -> Option<u64>| {
        let cell = |it: &Service| timed(&it.requests, |it| ns(it).map(duration));
        number(heading, importance, &cell)
    };
    let any = |has: fn(&Service) -> bool| services.iter().any(has);
    let queued = |it: &Requests| Some(percent(it.queued_ns as f64 / it.ns.max(1) as f64));
    let has_pods = any(|it| it.cgroup.as_ref().is_some_and(|it| it.pod.is_some()));
    let (place, importance) = if has_pods {
        ("pod or cgroup", 60)
    } else {
        ("cgroup", 10)
    };

    let mut columns = Vec::new();
    if any(|it| it.host.is_some()) {
        columns.push(text("host", 88, &|it| {
            it.host.as_deref().unwrap_or("").into()
        }));
    }
    let are_calls = any(|it| it.call.is_some());
    let [address, who, per_second] = match are_calls {
        true => ["peer", "caller", "calls/s"],
        false => ["address", "process", "req/s"],
    };
    columns.push(text(address, 100, &|it| it.address.to_string()));
    if are_calls {
        columns.push(text("kind", 93, &|it| {
            it.call.unwrap_or_default().word().into()
        }));
    }
    columns.extend([
        text(who, 85, &process),
        number(per_second, 80, &|it| {
            timed(&it.requests, |_| Some(rate(it.per_second(length_ns))))
        }),
        time("p50", 75, |it| it.percentile_ns(50)),
        time("p99", 95, |it| it.percentile_ns(99)),
        time("max", 40, |it| Some(it.latency.max_ns)),
        number("queued", 50, &|it| timed(&it.requests, queued)),
        number("open", 90, &|it| count_or_dash(it.requests.open)),
    ]);
    if any(|it| it.requests.open > 0) {
        columns.push(number("oldest", 70, &|it| match it.requests.open {
            0 => "-".into(),
            _ => duration(it.requests.oldest_open_ns),
        }));
    }
    type Count = fn(&Requests) -> u64;
    let rare: [(_, _, Count); 3] = [
        ("retrans", 91, |it| it.retransmissions),
        ("abandoned", 89, |it| it.abandoned),
        ("untimed", 92, |it| it.untimed),
    ];
    for (heading, importance, count) in rare {
        if services.iter().any(|it| count(&it.requests) > 0) {
            columns.push(number(heading, importance, &|it| {
                count_or_dash(count(&it.requests))
            }));
        }
    }
    if any(|it| it.cgroup.as_deref().is_some_and(|path| path != "/")) {
        columns.push(text(place, importance, &|it| {
            it.cgroup.as_ref().map_or("", |it| it.name()).into()
        }));
    }
    columns
}
