//! The parts of the page that show without its script.

use maud::{Markup, html};

use super::sources::Sources;
use crate::analysis::History;
use crate::dump;
use crate::model::{Cgroup, Field, Selection, SortKey};
use crate::render::figures::heading;
use crate::render::findings::{self, Verdict};
use crate::render::html::Text;
use crate::render::services;
use crate::render::table::{Span, header, lines};
use crate::text::shorten;
use crate::text::units::between;

const MAX_ROWS: usize = 100;
/// A dump may have a name of any length, and the page has a limit.
const MAX_CELL_WIDTH: usize = 200;

pub fn head(sources: &Sources, history: &History) -> Markup {
    let (stats, selection) = (
        sources.verdict.stats,
        dump::Selection::new(sources.selection),
    );
    let phrases = header::of(sources.summary, Span::Whole).into_iter();
    let mut phrases: Vec<_> = phrases.map(|phrase| phrase.0).collect();
    if let Some((from, to)) = history.whole().span.filter(|_| history.has_clock) {
        phrases[0] = between(from, to);
    }
    let recorded = stats
        .selections
        .iter()
        .map(|flags| ("recorded", flags.clone()));
    let ends = [
        ("--since", stats.window.since),
        ("--until", stats.window.until),
    ];
    let window = ends
        .into_iter()
        .filter_map(|(flag, time)| Some(format!("{flag} {:.3}", time?)));
    let reported = [
        window.collect(),
        selection.id_flags(),
        selection.narrowing_flags(),
    ]
    .concat()
    .join(" ");
    let filters = recorded
        .chain([("reported", reported)])
        .filter(|filter| !filter.1.is_empty());
    html! {
           p.dim { (Text(&phrases.join(" · "))) }
           @for (verb, flags) in filters { p.filter {
    "Only a part is here: it was " (verb) " with " code { (Text(&flags)) } "."
    @if flags.contains("-- COMMAND") { " The command's own line is never stored." } } }
       }
}

pub fn findings(verdict: &Verdict) -> Markup {
    html! {
        h2 { "Findings" }
        ol #findings {
            @for (number, incident) in (1..).zip(&verdict.incidents) {
                @let first = &incident[0];
                li value=(number) {
                    a.summary { (Text(&first.summary)) } " " span.dim { (Text(&first.when)) }
                    div.evidence {
                        p { (Text(&first.evidence.join(" "))) }
                        @for other in findings::others(incident) { p { (Text(&other)) } }
                        @for (label, command) in first.commands() { p { (label) " " code { (Text(command)) } } }
                    }
                }
            }
        }
        p #other-findings .dim {}
        @if verdict.incidents.is_empty() { p { (Text(&verdict.all_clear)) } }
        @for caveat in &verdict.caveats { p.caveat { (Text(caveat)) } }
    }
}

pub fn services(sources: &Sources) -> Markup {
    let top = sources
        .selection
        .top
        .map_or(MAX_ROWS, |top| top.min(MAX_ROWS));
    let tables = services::Table::all(&sources.summary.total, top);
    html! { @for table in &tables { (services_section(table)) } }
}

fn services_section(table: &services::Table) -> Markup {
    html! {
        section id=(table.title.to_lowercase()) {
            h2 { (table.title) }
            @if let Some(first) = table.columns.first() {
                p.dim { "These figures are of the whole recording, whatever is chosen above." }
                table {
                    tr { @for column in &table.columns { th.text[column.is_text] { (column.heading) } } }
                    @for line in 0..first.cells.len() {
                        tr {
                            @for column in &table.columns {
                                td.text[column.is_text] { (Text(&shorten(&column.cells[line], MAX_CELL_WIDTH))) }
                            }
                        }
                    }
                }
            }
            @for note in &table.notes { p { (Text(note)) } }
        }
    }
}

pub fn totals(sources: &Sources) -> Markup {
    use Field::{Blocked, Iowait, Run, Runqueue, Sleep};
    let keys = [Run, Runqueue, Blocked, Iowait, Sleep].map(SortKey::Field);
    let keys = [&keys[..], &[SortKey::MaxWait, SortKey::Switches]].concat();
    let selection = Selection {
        top: Some(
            sources
                .selection
                .top
                .map_or(MAX_ROWS, |top| top.min(MAX_ROWS)),
        ),
        ..sources.selection.clone()
    };
    let lines = lines::unnested(sources.summary, &selection);
    html! {
        section #totals {
            h2 { "Totals" }
            p.dim { "The charts, the blame and the other rows need this page's script, which has not run." }
            table {
                tr { th { "id" } th.text { "name" } @for &key in &keys { th { (heading(key)) } } }
                @for line in &lines {
                    tr {
                        td { @if let Some(id) = line.id { (id) } }
                        td.text { (Text(&line.name)) @for place in [line.host.as_ref(), line.cgroup.as_ref().map(Cgroup::name)].into_iter().flatten() { " " span.dim { (Text(place)) } } }
                        @for &key in &keys { td data-value=[key.figure(&line.figures)] { (line.figure(key)) } }
                    }
                }
            }
        }
    }
}
