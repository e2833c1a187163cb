//! The phrases above a table: the window, the CPUs, exits, losses and the tracer's own cost.

use jiff::tz::TimeZone;

use super::Span;
use crate::analysis::Summary;
use crate::model::{Health, Interval};
use crate::output::grid::Style;
use crate::output::units::{bytes, counted, duration, percent};

pub fn of(summary: &Summary, span: Span) -> Vec<(String, Style)> {
    let total = &summary.total;
    let length = duration(total.length_ns);
    let end = total
        .end
        .map(|end| end.to_zoned_datetime(TimeZone::system()));
    let end = end.map_or(String::new(), |end| end.strftime(" to %T").to_string());
    let window = match span {
        Span::Interval => format!("{length}{end}"),
        Span::Whole => format!("Summary of {length}{end}"),
    };
    let (processes, exits) = summary.process_counts();
    let processes = format!("{}, {exits} exited", counted(processes, "process"));

    let mut phrases = vec![(window, Style::Bold)];
    phrases.extend(cpus(total));
    phrases.push((processes, Style::Plain));
    phrases.extend(losses(&total.health));
    phrases.extend(total.own_cost.as_ref().map(|cost| {
        let cpu = percent(cost.cpu_ns as f64 / total.length_ns.max(1) as f64);
        let (own, kernel) = (bytes(cost.rss_bytes), bytes(cost.kernel_memory_bytes));
        (
            format!("tracer {cpu} CPU, {own} + {kernel} in the kernel"),
            Style::Dim,
        )
    }));
    phrases
}

fn cpus(interval: &Interval) -> Option<(String, Style)> {
    let busy = interval.busy_share()?;
    let online = interval
        .cpus
        .iter()
        .filter(|cpu| cpu.offline_ns < interval.length_ns);
    let text = format!(
        "{} {} busy",
        counted(online.count() as u64, "CPU"),
        percent(busy)
    );
    Some((
        text,
        if busy > 0.9 {
            Style::Warning
        } else {
            Style::Plain
        },
    ))
}

fn losses(health: &Health) -> Vec<(String, Style)> {
    let lost = health
        .lost
        .counts()
        .into_iter()
        .filter(|&(_, count)| count > 0);
    let lost: Vec<_> = lost.map(|(noun, count)| counted(count, noun)).collect();
    let mut phrases = vec![match lost.is_empty() {
        true => ("nothing lost".to_owned(), Style::Plain),
        false => (format!("lost {}", lost.join(", ")), Style::Warning),
    }];
    if health.lost.threads > 0 {
        phrases.push(("raise --max-threads".to_owned(), Style::Warning));
    }
    if health.merged_intervals > 0 {
        let merged = counted(health.merged_intervals, "interval");
        phrases.push((format!("{merged} merged for a slow reader"), Style::Warning));
    }
    phrases
}
