//! A report as one page that needs nothing else.

mod charts;

use std::fmt::Write;

use anyhow::Result;

use super::figures::heading;
use super::findings::{self, Verdict};
use super::table::blame::{self, Habits, Subject};
use super::table::lines::{self, Line};
use super::table::{Span, header};
use crate::analysis::{History, Summary};
use crate::model::{Field, Name, Selection, SortKey};
use crate::text::escaped;
use crate::text::units::duration;

/// The table has this many rows unless `--top` was given.
const DEFAULT_TOP: usize = 500;
const BLAMED_ROWS: usize = 10;

pub fn render(
    summary: &Summary,
    selection: &Selection,
    verdict: &Verdict,
    histories: &[(Name, History)],
) -> Result<String> {
    let hosts: Vec<_> = histories.iter().map(|host| &*host.0).collect();
    let title = escaped(&format!("tracer report: {}", hosts.join(", ")));
    let phrases: Vec<_> = header::of(summary, Span::Whole)
        .into_iter()
        .map(|phrase| phrase.0)
        .collect();
    let mut page = format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\n\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n\
         <title>{title}</title><style>{}</style>\n<h1>{title}</h1><p class=dim>{}</p>\n",
        include_str!("page.css"),
        escaped(&phrases.join(" · "))
    );
    findings(&mut page, verdict)?;
    for (host, history) in histories.iter().filter(|host| !host.1.slices.is_empty()) {
        let on = if hosts.len() > 1 {
            format!(" on {}", escaped(host))
        } else {
            String::new()
        };
        write!(page, "<h2>Threads in each state{on}</h2><p>")?;
        for (state, color) in charts::STATES {
            write!(
                page,
                "<span class=key style='border-color:rgb({},{},{})'>{}</span>",
                color.0,
                color.1,
                color.2,
                state.word()
            )?;
        }
        writeln!(
            page,
            "</p><div class='chart states'>{}</div>",
            charts::states(&history.slices)?
        )?;
        writeln!(
            page,
            "<h2>Waits for a CPU, by length{on}</h2><p class=dim>Darker means more waits.</p>"
        )?;
        writeln!(
            page,
            "<div class='chart latency'>{}</div>",
            charts::latency(&history.slices)?
        )?;
    }
    let selection = Selection {
        top: selection.top.or(Some(DEFAULT_TOP)),
        ..selection.clone()
    };
    let lines = lines::of(summary, &selection);
    let has_blame = lines.iter().any(|line| line.figures.blame.is_some());
    blames(
        &mut page,
        &blame::subjects(summary, &lines, &selection),
        &Habits::of(&summary.total),
        has_blame,
    )?;
    table(&mut page, &lines)?;
    writeln!(page, "<script>{}</script></html>", include_str!("page.js"))?;
    Ok(page)
}

fn findings(page: &mut String, verdict: &Verdict) -> Result<()> {
    page.push_str("<h2>Findings</h2><ol id=findings>");
    for incident in &verdict.incidents {
        let first = &incident[0];
        let [summary, when, evidence] =
            [&first.summary, &first.when, &first.evidence.join(" ")].map(|text| escaped(text));
        write!(
            page,
            "<li><b>{summary}</b> <span class=dim>{when}</span><br>{evidence}"
        )?;
        for other in findings::others(incident) {
            write!(page, "<br>{}", escaped(&other))?;
        }
        for (label, command) in first.commands() {
            write!(page, "<br>{label} <code>{}</code>", escaped(command))?;
        }
        page.push_str("</li>\n");
    }
    page.push_str("</ol>");
    if verdict.incidents.is_empty() {
        writeln!(page, "<p>{}</p>", escaped(&verdict.all_clear))?;
    }
    for caveat in &verdict.caveats {
        writeln!(page, "<p class=caveat>{}</p>", escaped(caveat))?;
    }
    Ok(())
}

fn blames(page: &mut String, subjects: &[Subject], habits: &Habits, has_blame: bool) -> Result<()> {
    page.push_str("<h2>Blame</h2>");
    if subjects.is_empty() {
        page.push_str(match has_blame {
            true => "<p class=dim>Nothing waited for a CPU for more than 1% of the time.</p>",
            false => "<p class=dim>Record with <code>tracer run --blame</code> to see who held the CPU during each wait.</p>",
        });
        return Ok(());
    }
    page.push_str(
        "<table id=blame><tr><th class=text>Who<th>Waited for a CPU<th class=text>Of which",
    );
    for subject in subjects.iter().take(BLAMED_ROWS) {
        writeln!(
            page,
            "<tr><td class=text>{}<td>{}<td class=text>{}",
            escaped(&subject.name),
            duration(subject.figures.or_zero(Field::Runqueue)),
            escaped(&subject.waits(habits))
        )?;
    }
    page.push_str("</table>");
    Ok(())
}

fn table(page: &mut String, lines: &[Line]) -> Result<()> {
    use Field::{
        Blocked, Iowait, MemoryStall, ReadBytes, Run, Runqueue, Sleep, Stopped, Throttled,
        WriteBytes,
    };
    let states = [Run, Runqueue, Throttled, Blocked, Iowait, Sleep, Stopped].map(SortKey::Field);
    let keys = [
        &states[..],
        &[SortKey::P99Wait, SortKey::MaxWait, SortKey::Switches],
        &[MemoryStall, ReadBytes, WriteBytes].map(SortKey::Field),
    ]
    .concat();
    page.push_str("<h2>Totals</h2><table id=totals><thead><tr><th><button>id</button><th class=text><button>name</button>");
    for key in &keys {
        write!(page, "<th><button>{}</button>", heading(*key))?;
    }
    page.push_str("<th class=text><button>where</button><tbody>\n");
    for line in lines {
        let id = line.id.map_or(String::new(), |id| id.to_string());
        write!(
            page,
            "<tr><td data-value='{id}'>{id}<td class=text>{}",
            escaped(&line.name)
        )?;
        for &key in &keys {
            let value = key.figure(&line.figures);
            write!(
                page,
                "<td data-value={}>{}",
                value.unwrap_or(0),
                line.figure(key)
            )?;
        }
        let place: Vec<_> = [&line.host, &line.cgroup]
            .into_iter()
            .flatten()
            .map(|name| &**name)
            .collect();
        writeln!(page, "<td class=text>{}", escaped(&place.join(" ")))?;
    }
    page.push_str("</table>\n");
    Ok(())
}
