//! The phrases above a table: the window, the CPUs, exits, losses and the tracer's own cost.

use jiff::tz::TimeZone;

use super::span::Span;
use crate::analysis::Summary;
use crate::model::Interval;
use crate::render::losses;
use crate::render::machine::detours;
use crate::text::grid::Style;
use crate::text::units::{bytes, counted, duration, percent};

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
    phrases.extend(
        detours(total)
            .into_iter()
            .map(|phrase| (phrase, Style::Warning)),
    );
    phrases.push((processes, Style::Plain));
    phrases.push(("times are summed over threads".into(), Style::Plain));
    let folds = summary.folds.iter().map(|fold| &fold.sum.figures);
    let losses = losses::phrases(total, total.figures().chain(folds));
    phrases.extend(losses.into_iter().map(|phrase| (phrase, Style::Warning)));
    phrases.extend(total.own_cost.as_ref().map(|cost| {
        let cpu = percent(cost.cpu_ns as f64 / total.length_ns.max(1) as f64);
        let (own, kernel) = (bytes(cost.rss_bytes), bytes(cost.kernel_memory_bytes));
        (
            format!("tracer itself: {cpu} of a CPU, {own}, and {kernel} in the kernel"),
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
