//! Paths as an indented tree, in which each line says whom the line above waited for.

use unicode_width::UnicodeWidthStr;

use super::words;
use crate::model::Legend;
use crate::model::explanation::{Path, Step};
use crate::text::grid::{Screen, Style};
use crate::text::units::percent;
use crate::text::{inert, shorten};

/// A line has at least this share of the whole.
const LEAST_SHARE: f64 = 0.02;
const MAX_LINES: usize = 24;
const MAX_FRAMES: usize = 6;
const GAP: usize = 2;
/// A name that would be cut shorter than this is left out.
const LEAST_ROOM: usize = 16;

struct Line {
    text: String,
    place: String,
}

struct Drawing<'a> {
    whole_ns: u64,
    legend: &'a Legend,
    /// Whether the first step of a path has to say whose it is.
    names_subjects: bool,
    least_share: f64,
    lines: Vec<Line>,
}

pub fn render(paths: &[Path], legend: &Legend, names_subjects: bool, screen: Screen) -> String {
    let mut drawing = Drawing {
        whole_ns: paths.iter().map(|path| path.ns).sum(),
        legend,
        names_subjects,
        least_share: LEAST_SHARE,
        lines: Vec::new(),
    };
    // Only a single chain may be longer than the limit.
    while drawing.lines.is_empty() || (drawing.lines.len() > MAX_LINES && drawing.least_share < 0.5)
    {
        drawing.lines.clear();
        drawing.level(paths.iter().collect(), 0);
        drawing.least_share *= 1.5;
    }
    let widths = (drawing.lines.iter()).map(|line| inert(&line.text).width() + GAP);
    let column = widths.filter(|&width| width <= screen.width * 3 / 5).max();
    (drawing.lines.iter())
        .map(|line| line.render(column.unwrap_or(0), screen))
        .collect()
}

impl Line {
    /// The place starts at `column` if it can, and has as many callers as fit.
    fn render(&self, column: usize, screen: Screen) -> String {
        let (text, place) = (inert(&self.text), inert(&self.place));
        let text = shorten(&text, screen.width);
        let padding = column.saturating_sub(text.width()).max(GAP);
        let (room, mut place) = (screen.width.saturating_sub(text.width() + padding), &*place);
        while let Some((inner, _)) = place.rsplit_once(" < ").filter(|_| place.width() > room) {
            place = inner;
        }
        match place.is_empty() || room < place.width().min(LEAST_ROOM) {
            true => format!("{text}\n"),
            false => format!(
                "{text}{:padding$}{}\n",
                "",
                screen.paint(&shorten(place, room), Style::Dim)
            ),
        }
    }
}

impl Drawing<'_> {
    /// Draws the steps at `depth` of paths that share their earlier lines.
    fn level(&mut self, paths: Vec<&Path>, depth: usize) {
        let mut places = foldhash::HashMap::default();
        let mut groups: Vec<(Vec<&Path>, u64)> = Vec::new();
        for path in paths {
            let step = &path.steps[depth];
            let next = path
                .steps
                .get(depth + 1)
                .map(|next| (next.party.family, words::channel(step)));
            let place = *places
                .entry((step.likeness(), next))
                .or_insert(groups.len());
            groups.resize_with(groups.len().max(place + 1), Default::default);
            groups[place].0.push(path);
            groups[place].1 += path.ns;
        }
        groups.sort_by_key(|group| std::cmp::Reverse(group.1));
        let is_shown = |ns: u64| ns as f64 >= self.whole_ns as f64 * self.least_share;
        let rest = groups.split_off(groups.partition_point(|group| is_shown(group.1)));
        let rest_ns: u64 = rest.iter().map(|group| group.1).sum();
        let shows_rest = is_shown(rest_ns) || groups.is_empty();
        for (paths, ns) in groups {
            let (step, next) = (&paths[0].steps[depth], paths[0].steps.get(depth + 1));
            let place = self.legend.place(&step.frames, MAX_FRAMES);
            self.add(
                depth,
                ns,
                self.words(step, next.map(|next| &**next), depth),
                place,
            );
            if next.is_some() {
                self.level(paths, depth + 1);
            }
        }
        if shows_rest {
            self.add(depth, rest_ns, "in smaller parts".into(), String::new());
        }
    }

    fn words(&self, step: &Step, next: Option<&Step>, depth: usize) -> String {
        let subject = match depth == 0 && self.names_subjects {
            true => format!("{}: ", words::process(&step.party)),
            false => String::new(),
        };
        let Some(next) = next else {
            return subject + &words::doing(step);
        };
        let whom = words::other(&next.party, &step.party);
        match words::channel(step) {
            Some(channel) if channel.starts_with("on") => {
                format!("{subject}waiting for {whom}, {channel}")
            }
            Some(channel) => format!("{subject}waiting for {whom} {channel}"),
            None => format!("{subject}waiting for {whom}"),
        }
    }

    fn add(&mut self, depth: usize, ns: u64, words: String, place: String) {
        let share = percent(ns as f64 / self.whole_ns.max(1) as f64);
        let text = format!("{:indent$}{share:>4}  {words}", "", indent = 2 * depth);
        self.lines.push(Line { text, place });
    }
}
