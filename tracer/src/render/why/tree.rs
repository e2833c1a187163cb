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
    let lines = drawing
        .lines
        .iter()
        .map(|line| (inert(&line.text), inert(&line.place)));
    let lines: Vec<_> = lines.collect();
    let with_place = lines.iter().filter(|line| !line.1.is_empty());
    let column = with_place
        .map(|line| line.0.width() + 2)
        .max()
        .unwrap_or(0)
        .min(screen.width * 2 / 3);
    let line = |(text, place): &(std::borrow::Cow<str>, std::borrow::Cow<str>)| {
        let text = shorten(text, screen.width);
        let padding = column.saturating_sub(text.width()).max(2);
        match screen.width.saturating_sub(text.width() + padding) {
            room if room < 8 || place.is_empty() => format!("{text}\n"),
            room => format!(
                "{text}{:padding$}{}\n",
                "",
                screen.paint(&shorten(place, room), Style::Dim)
            ),
        }
    };
    lines.iter().map(line).collect()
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
            let place = words::place(&step.frames, self.legend, 4);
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
