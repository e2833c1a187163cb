//! `tracer check`: what works on this machine, what doesn't, and how to fix it.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::counter::Counters;
use crate::model::{Field, Selection};
use crate::sink::destination::Destination;
use crate::source::live::{Live, Options, REQUIREMENTS};
use crate::text::escaped;
use crate::text::grid::Style;
use crate::text::units::{bytes, counted};

/// What is there, or else why not and what to do.
type Finding = Result<String, String>;

/// Fails if `tracer run` would. What is merely unavailable doesn't fail it.
pub fn run() -> Result<ExitCode> {
    let explain = |error: anyhow::Error| format!("{error:#}");
    let mut needed: Vec<_> = REQUIREMENTS
        .map(|(name, check)| (name, check().map_err(explain)))
        .into();
    let mut optional = Vec::new();
    if needed.iter().all(|(_, finding)| finding.is_ok()) {
        needed.push(("ledger", try_ledger(&mut optional).map_err(explain)));
    }
    optional.push(("software counters", try_counter("task-clock")));
    optional.push(("hardware counters", try_counter("cycles")));

    let mut to = Destination::stdout()?;
    let screen = to.screen();
    for (findings, failure) in [(&needed, "FAIL"), (&optional, "no  ")] {
        for (name, finding) in findings {
            let (verdict, detail) = match finding {
                Ok(detail) => ("ok  ".into(), detail),
                Err(advice) => (screen.paint(failure, Style::Warning), advice),
            };
            writeln!(to, "{verdict}  {name:<17}  {}", escaped(detail))?;
        }
    }
    let works = needed.iter().all(|(_, finding)| finding.is_ok());
    Ok(if works {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

/// Really attaches the hooks, and reads them once.
fn try_ledger(optional: &mut Vec<(&str, Finding)>) -> Result<String> {
    let mut live = Live::attach(&Options::default(), &Selection::default())?;
    let seen = live.begin()?;
    for (name, figure, works) in [
        ("cgroups", "cgroup", "rows have their paths"),
        (
            "quota throttling",
            Field::Throttled.name(),
            "rows have throttled_ns",
        ),
        (
            "memory stalls",
            Field::MemoryStall.name(),
            "rows have memory_stall_ns",
        ),
        (
            "I/O accounting",
            Field::ReadBytes.name(),
            "rows have read_bytes and write_bytes",
        ),
    ] {
        let reason = seen.health.unavailable.get(figure).cloned();
        optional.push((name, reason.map_or(Ok(works.into()), Err)));
    }
    let threads = counted(live.living().count() as u64, "thread");
    let memory = bytes(seen.own_cost.map_or(0, |cost| cost.kernel_memory_bytes));
    Ok(format!(
        "the hooks attach, and see {threads}; {memory} of kernel memory"
    ))
}

fn try_counter(event: &str) -> Finding {
    let count = || -> Result<_> {
        let mut counters = Counters::open(event)?;
        counters.start()?;
        counters
            .read()?
            .iter()
            .try_for_each(|count| count.value().map(drop))?;
        Ok(format!("{event} counts"))
    };
    count().map_err(|error| error.to_string())
}
