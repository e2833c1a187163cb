//! What the page's script is given. `recording.js` has the same types. Every name in it is escaped.

use anyhow::Result;
use base64::prelude::*;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::directory::Directory;
use super::episodes::Episodes;
use super::gzip::gzip;
use super::rows::{Culprit, Row};
use super::series::{Grid, Series};
use super::sources::Sources;
use super::{services, stacks};
use crate::analysis::findings::Evidence;
use crate::analysis::{History, HostHistory};
use crate::dump;
use crate::model::explanation::{self, causes};
use crate::model::{Field, Name, SLEEP_KINDS, Shown, SortKey, Threads, Unit};
use crate::render::figures::heading;
use crate::render::findings::RenderedFinding;
use crate::render::why::words;
use crate::text::{escaped, shorten};

/// A browser takes about half a second to unpack and parse this much.
const MAX_JSON_BYTES: usize = 24_000_000;
const MAX_CAUSE_WIDTH: usize = 300;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Recording<'a> {
    /// The command that gives the same figures, but for its window and its ids.
    command: String,
    window: [Option<String>; 2],
    ids: String,
    has_clock: bool,
    can_be_cut: bool,
    has_blame: bool,
    by: &'static str,
    sort: &'static str,
    top: Option<usize>,
    columns: Vec<Column>,
    sleep_kinds: &'static [&'static str],
    slices: Vec<Slice>,
    hosts: Vec<Host>,
    rows: Vec<Row>,
    culprits: Vec<Culprit>,
    findings: Vec<Finding>,
    services: Vec<services::Service>,
    stacks: stacks::Stacks,
    /// Missing unless it was recorded with `--slow`.
    episodes: Option<Vec<Episode<'a>>>,
}

#[derive(Serialize)]
struct Column {
    key: &'static str,
    heading: String,
    help: &'static str,
    unit: &'static str,
    importance: u8,
}

/// Times are in milliseconds since the epoch.
#[derive(Serialize)]
struct Slice {
    from: f64,
    to: f64,
    /// Of the zone that the findings' times are in.
    offset: i32,
    zone: String,
}

#[derive(Serialize)]
struct Host {
    name: String,
    recorded: Series,
    busy: Series,
    idle: Series,
}

#[derive(Serialize)]
struct Finding {
    span: Option<[f64; 2]>,
    host: usize,
    victims: Vec<usize>,
    culprits: Vec<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Episode<'a> {
    from: f64,
    ns: u64,
    host: usize,
    rows: Vec<usize>,
    /// The rows of the rest of its main chain.
    others: Vec<usize>,
    who: String,
    cause: String,
    is_ongoing: bool,
    is_background: bool,
    chains: Option<&'a str>,
}

/// As JSON in gzip in base64. `None` if a browser would take too long over it.
pub fn packed(sources: &Sources, history: &History, episodes: &Episodes) -> Result<Option<String>> {
    let json = serde_json::to_vec(&recording(sources, history, episodes))?;
    if json.len() > MAX_JSON_BYTES {
        return Ok(None);
    }
    Ok(Some(BASE64_STANDARD.encode(gzip(&json)?)))
}

fn ms(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / 1000.0
}

fn recording<'a>(sources: &Sources, history: &History, episodes: &'a Episodes) -> Recording<'a> {
    let Sources {
        selection,
        invocation,
        summary,
        ..
    } = *sources;
    let (by, sort, grid) = (
        selection.by.unwrap_or_default(),
        selection.sort.unwrap_or_default(),
        Grid::of(history),
    );
    let directory = Directory::new(history, by);
    let lacks_run = summary
        .total
        .figures()
        .any(|row| row.get(Field::Run).is_none());
    let mut columns = SortKey::columns();
    columns.retain(|&(key, column)| match column.shown {
        Shown::Always | Shown::UnlessZero => true,
        Shown::InPlaceOfRun => lacks_run || key == sort,
        Shown::WhenSorted => key == SortKey::P99Wait || key == sort,
    });
    let keys: Vec<_> = columns.iter().map(|column| column.0).collect();
    let (mut rows, culprits) = directory.rows(&keys, &grid);
    // A percentile doesn't add up, so the script works it out from the buckets.
    if let Some(at) = keys.iter().position(|&key| key == SortKey::P99Wait) {
        rows.iter_mut()
            .for_each(|row| row.figures[at] = Series::default());
    }
    let is_used = |at: usize| rows.iter().any(|row| !row.figures[at].is_empty());
    let columns = columns.iter().enumerate().map(|(at, &(key, column))| {
        let is_shown = column.shown != Shown::UnlessZero || is_used(at);
        self::column(key, column.importance.max(1) * u8::from(is_shown))
    });
    let slice = |(from, to): (Timestamp, Timestamp)| {
        let local = to.to_zoned_datetime(TimeZone::system());
        Slice {
            from: ms(from),
            to: ms(to),
            offset: local.offset().seconds(),
            zone: local.strftime("%Z").to_string(),
        }
    };
    let chains = episodes
        .chains
        .iter()
        .map(|markup| Some(&**markup))
        .chain(std::iter::repeat(None));
    let episodes = episodes
        .all
        .iter()
        .zip(chains)
        .map(|(one, chains)| episode(one, chains, &directory));
    let (flags, window) = (
        dump::Selection::new(selection),
        sources.verdict.stats.window,
    );
    let mut command = [
        vec![format!("tracer report {}", invocation.files)],
        flags.narrowing_flags(),
    ]
    .concat();
    command.extend(selection.by.map(|by| format!("--by {}", by.word())));
    Recording {
        command: escaped(&command.join(" ")).into(),
        window: [window.since, window.until].map(|time| Some(format!("{:.3}", time?))),
        ids: flags.id_flags().join(" "),
        has_clock: history.has_clock,
        can_be_cut: !invocation.is_perf,
        has_blame: summary.total.figures().any(|row| row.blame.is_some()),
        by: by.word(),
        sort: sort.word(),
        top: selection.top,
        columns: columns.collect(),
        sleep_kinds: &SLEEP_KINDS,
        slices: history
            .slices
            .iter()
            .filter_map(|(_, cover)| cover.span.map(slice))
            .collect(),
        hosts: history
            .hosts
            .iter()
            .map(|(name, one)| host(name, one, &grid))
            .collect(),
        services: services::of(history, &directory, &grid),
        stacks: stacks::of(history, &directory, &grid),
        culprits,
        findings: (sources.verdict.incidents.iter())
            .map(|incident| finding(incident, &directory))
            .collect(),
        episodes: summary.total.slow.is_some().then(|| episodes.collect()),
        rows,
    }
}

/// One with no importance is not shown.
fn column(key: SortKey, importance: u8) -> Column {
    let (help, unit) = match key {
        SortKey::Field(field) => (field.help(), field.unit()),
        SortKey::MaxWait => ("The longest wait for a CPU that ended", Unit::Nanoseconds),
        SortKey::P99Wait => (
            "99% of the waits for a CPU were no longer. It is at most twice the true percentile",
            Unit::Nanoseconds,
        ),
        SortKey::Rss => ("The most memory that was resident", Unit::Bytes),
        _ => ("Times a thread left its CPU", Unit::Count),
    };
    Column {
        key: key.word(),
        heading: heading(key),
        help,
        unit: match unit {
            Unit::Nanoseconds => "ns",
            Unit::Count => "count",
            Unit::Bytes => "bytes",
        },
        importance,
    }
}

fn host(name: &Name, history: &HostHistory, grid: &Grid) -> Host {
    let [mut recorded, mut busy, mut idle] = <[Series; 3]>::default();
    for (place, cover) in history.covers.iter() {
        let slice = grid.index(place);
        recorded.add(slice, Some(cover.length_ns));
        busy.add(slice, Some(cover.busy_ns));
        idle.add(slice, Some(cover.idle_ns));
    }
    Host {
        name: escaped(name).into(),
        recorded,
        busy,
        idle,
    }
}

fn finding(incident: &[RenderedFinding], directory: &Directory) -> Finding {
    let host = directory.host(&incident[0].host);
    // The tables then have the figures of its sentence.
    let span = incident[0].finding.span;
    let (mut victims, mut others) = (Vec::new(), Vec::new());
    for RenderedFinding {
        finding, culprits, ..
    } in incident
    {
        victims.extend(directory.rows_of(host, &finding.subject));
        let mut groups: Vec<_> = culprits.iter().map(|it| it.0.clone()).collect();
        match &finding.evidence {
            Evidence::Storm(_) => others.extend(directory.offspring(host, &finding.subject)),
            Evidence::Slow(slow) => groups.extend(
                slow.path
                    .steps
                    .iter()
                    .map(|step| step.group.processes.brief()),
            ),
            _ => {}
        }
        others.extend(
            groups
                .iter()
                .flat_map(|group| directory.rows_of(host, group)),
        );
    }
    Finding {
        span: span.map(|(from, to)| [ms(from), ms(to)]),
        host,
        victims,
        culprits: others,
    }
}

fn episode<'a>(
    episode: &explanation::Episode,
    chains: Option<&'a str>,
    directory: &Directory,
) -> Episode<'a> {
    let host = episode.host.as_ref().map_or(0, |name| directory.host(name));
    let rows_of = |group: &Threads| directory.rows_of(host, &group.processes.brief());
    let main = causes(&episode.paths).into_iter().next();
    let text = |words: &str| shorten(&escaped(words), MAX_CAUSE_WIDTH).into();
    Episode {
        from: episode.time.map_or(0.0, ms),
        ns: episode.ns,
        host,
        rows: rows_of(&episode.group),
        others: (main.iter().flat_map(|path| &path.steps))
            .flat_map(|step| rows_of(&step.group))
            .collect(),
        who: text(&words::thread(&episode.group)),
        cause: text(&main.as_ref().map(words::cause).unwrap_or_default()),
        is_ongoing: episode.is_ongoing,
        is_background: episode.is_background,
        chains,
    }
}
