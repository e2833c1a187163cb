//! Lays text out in columns that fit a terminal.

use std::fmt::Write;

use unicode_width::UnicodeWidthStr;

use super::units::is_unit;
use super::{escaped, shorten};

const GAP: usize = 2;
/// A text column is cut to this before any column is dropped.
const TEXT_WIDTH: usize = 26;

/// What the destination can show.
#[derive(Clone, Copy, Debug)]
pub struct Screen {
    pub width: usize,
    pub has_color: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Warning,
}

impl Screen {
    /// `text` must already be escaped.
    pub fn paint(self, text: &str, style: Style) -> String {
        match style {
            Style::Bold if self.has_color => format!("\x1b[1m{text}\x1b[0m"),
            Style::Dim if self.has_color => format!("\x1b[2m{text}\x1b[0m"),
            Style::Warning if self.has_color => format!("\x1b[1;33m{text}\x1b[0m"),
            _ => text.to_owned(),
        }
    }

    /// Sets phrases side by side, on as many lines as they need.
    pub fn flow(self, phrases: &[(String, Style)]) -> String {
        self.join(phrases, " · ")
    }

    /// Breaks a sentence between words, but not between a number and its unit, or a name and its pid.
    pub fn wrap(self, sentence: &str, style: Style) -> String {
        let mut words: Vec<(String, Style)> = Vec::new();
        for word in sentence.split(' ') {
            let is_id = word
                .strip_prefix(['(', '×'])
                .is_some_and(|rest| rest.starts_with(char::is_numeric));
            let clings = |last: &str| {
                (is_id || (is_unit(word) && last.ends_with(char::is_numeric)))
                    && last.width() + word.width() < self.width
            };
            match words.last_mut().filter(|last| clings(&last.0)) {
                Some(last) => last.0.extend([" ", word]),
                None => words.push((word.to_owned(), style)),
            }
        }
        self.join(&words, " ")
    }

    fn join(self, phrases: &[(String, Style)], separator: &str) -> String {
        let (mut text, mut used) = (String::new(), 0);
        for (phrase, style) in phrases {
            let phrase = escaped(phrase);
            let phrase = shorten(&phrase, self.width);
            if used > 0 && used + separator.width() + phrase.width() <= self.width {
                text.push_str(separator);
                used += separator.width();
            } else if used > 0 {
                text.push('\n');
                used = 0;
            }
            text.push_str(&self.paint(&phrase, *style));
            used += phrase.width();
        }
        text + "\n"
    }
}

/// A heading and its cells. Cells are escaped on the way in.
pub struct Column {
    cells: Vec<(String, Style)>,
    is_text: bool,
    importance: u8,
    width: usize,
}

impl Column {
    /// A right-aligned column. When room is short, the least important column is dropped first.
    pub fn number(
        heading: &str,
        importance: u8,
        cells: impl IntoIterator<Item = (String, Style)>,
    ) -> Self {
        let cells = std::iter::once((heading.to_owned(), Style::Bold)).chain(cells);
        let cells: Vec<_> = cells
            .map(|(text, style)| (escaped(&text).into_owned(), style))
            .collect();
        Self {
            width: cells.iter().map(|cell| cell.0.width()).max().unwrap_or(0),
            cells,
            is_text: false,
            importance,
        }
    }

    /// A left-aligned column, which is narrowed when room is short.
    pub fn text(heading: &str, importance: u8, cells: impl IntoIterator<Item = String>) -> Self {
        let cells = cells.into_iter().map(|text| (text, Style::Plain));
        Self {
            is_text: true,
            ..Self::number(heading, importance, cells)
        }
    }

    fn least_width(&self) -> usize {
        if self.is_text {
            self.width.min(TEXT_WIDTH)
        } else {
            self.width
        }
    }
}

/// The columns side by side, headings first.
pub fn render(mut columns: Vec<Column>, screen: Screen) -> String {
    fit(&mut columns, screen.width);
    let height = columns.iter().map(|column| column.cells.len()).max();
    let mut text = String::new();
    for row in 0..height.unwrap_or(0) {
        for column in &columns {
            let (cell, style) = column
                .cells
                .get(row)
                .map_or(("", Style::Plain), |c| (&c.0, c.1));
            let cell = shorten(cell, column.width);
            let padding = column.width.saturating_sub(cell.width());
            let before = if column.is_text { 0 } else { padding };
            let after = padding - before + GAP;
            let _ = write!(
                text,
                "{:before$}{}{:after$}",
                "",
                screen.paint(&cell, style),
                ""
            );
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

fn fit(columns: &mut Vec<Column>, width: usize) {
    let needed = |columns: &[Column]| {
        let widths = columns.iter().map(|column| column.least_width() + GAP);
        widths.sum::<usize>().saturating_sub(GAP)
    };
    while columns.len() > 2 && needed(columns) > width {
        let least = (0..columns.len())
            .rev()
            .min_by_key(|&i| columns[i].importance);
        columns.remove(least.unwrap_or(0));
    }
    let mut spare = width.saturating_sub(needed(columns));
    let mut short = needed(columns).saturating_sub(width);
    for column in columns.iter_mut().filter(|column| column.is_text) {
        let least = column.least_width();
        let (more, less) = (
            spare.min(column.width - least),
            short.min(least.saturating_sub(1)),
        );
        column.width = least + more - less;
        spare -= more;
        short -= less;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_never_ends_between_a_number_and_its_unit_or_a_name_and_its_pid() {
        for width in 12..40 {
            let screen = Screen {
                width,
                has_color: false,
            };
            let text = screen.wrap(
                "redis (812) waited 12.1 s, and got 0.25 CPUs.",
                Style::Plain,
            );
            for whole in ["redis (812)", "12.1 s,", "0.25 CPUs."] {
                assert!(text.contains(whole), "{text}");
            }
        }
    }
}
