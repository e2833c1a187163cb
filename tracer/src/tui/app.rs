//! What the screen shows, and what each key does to that.

use anyhow::Result;
use jiff::Timestamp;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::IntervalHistory;
use super::rows::{self, Key, Row};
use crate::analysis;
use crate::model::{By, Selection, SortKey};
use crate::text::units::between;

const GROUPINGS: [By; 4] = [By::Process, By::Comm, By::Cgroup, By::Thread];
const PAGE: isize = 15;

/// Reads a typed time, given the span of the tape.
pub type ReadTime = fn(&str, (Timestamp, Timestamp)) -> Result<Timestamp, String>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Rows,
    Help,
    Filter,
    Jump(String),
}

pub struct App {
    pub history: IntervalHistory,
    pub is_done: bool,
    pub(super) mode: Mode,
    pub(super) by: By,
    pub(super) sort: SortKey,
    pub(super) filter: String,
    /// Whether the services have the whole screen.
    pub(super) shows_services: bool,
    /// The rows that were opened, the outermost first.
    pub(super) path: Vec<Key>,
    /// The row under the cursor, once that has been moved. It is followed as the order changes.
    chosen: Option<Key>,
    /// Shown until the next key.
    pub(super) complaint: Option<String>,
    top: Option<usize>,
    read_time: ReadTime,
}

/// What `s` goes through.
fn sorts() -> Vec<SortKey> {
    let figures = SortKey::top_columns().into_iter().map(|(key, _)| key);
    let sorts = [SortKey::Active].into_iter().chain(figures);
    sorts.chain([SortKey::Pid, SortKey::Comm]).collect()
}

fn after<T: Copy + PartialEq>(cycle: &[T], present: T, steps: usize) -> T {
    let at = cycle.iter().position(|&item| item == present);
    cycle[at.map_or(0, |at| (at + steps) % cycle.len())]
}

impl App {
    pub fn new(history: IntervalHistory, selection: &Selection, read_time: ReadTime) -> Self {
        let grouped = history.present().and_then(|interval| interval.grouped);
        Self {
            by: grouped.or(selection.by).unwrap_or(if selection.threads {
                By::Thread
            } else {
                By::Process
            }),
            history,
            is_done: false,
            mode: Mode::Rows,
            sort: selection.sort.unwrap_or_default(),
            filter: String::new(),
            shows_services: false,
            path: Vec::new(),
            chosen: None,
            complaint: None,
            top: selection.top,
            read_time,
        }
    }

    /// The rows in order, and the cursor's place among them.
    pub(super) fn rows(&self) -> (Vec<Row>, usize) {
        let mut rows = match (self.history.present(), self.path.last()) {
            (None, _) => Vec::new(),
            (Some(interval), Some(whole)) => rows::parts(interval, whole),
            (Some(interval), None) => rows::all(interval, self.by),
        };
        let filter = self.filter.to_lowercase();
        rows.retain(|row| !self.path.is_empty() || row.matches(&filter));
        analysis::sort(&mut rows, self.sort);
        rows.truncate(self.top.unwrap_or(usize::MAX));
        let cursor = rows
            .iter()
            .position(|row| Some(&row.key) == self.chosen.as_ref());
        (rows, cursor.unwrap_or(0))
    }

    pub fn press(&mut self, key: KeyEvent) -> Result<()> {
        self.complaint = None;
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.is_done |= key.code == KeyCode::Char('c');
            return Ok(());
        }
        match (&mut self.mode, key.code) {
            (Mode::Rows, code) => return self.command(code),
            (Mode::Filter, KeyCode::Char(c)) => self.filter.push(c),
            (Mode::Filter, KeyCode::Backspace) => drop(self.filter.pop()),
            (Mode::Filter, KeyCode::Esc) => (self.filter, self.mode) = (String::new(), Mode::Rows),
            (Mode::Jump(text), KeyCode::Char(c)) => text.push(c),
            (Mode::Jump(text), KeyCode::Backspace) => drop(text.pop()),
            (Mode::Jump(text), KeyCode::Enter) => {
                let text = std::mem::take(text);
                self.mode = Mode::Rows;
                self.jump(&text)?;
            }
            _ => self.mode = Mode::Rows,
        }
        Ok(())
    }

    fn jump(&mut self, text: &str) -> Result<()> {
        let Some(span) = self.history.span() else {
            return Ok(());
        };
        match (self.read_time)(text, span) {
            Ok(time) => self.jump_to(time)?,
            Err(reason) => self.complaint = Some(reason),
        }
        Ok(())
    }

    pub fn jump_to(&mut self, time: Timestamp) -> Result<()> {
        self.paused().jump(time)?;
        let start = self.history.present().and_then(|interval| interval.start());
        let span = (self.history.span())
            .filter(|&(_, last)| time > last || start.is_some_and(|start| time < start));
        self.complaint = span.map(|(first, last)| {
            format!(
                "No interval has that time. This is the nearest, of those that end from {}.",
                between(first, last)
            )
        });
        Ok(())
    }

    fn paused(&mut self) -> &mut IntervalHistory {
        self.history.is_paused = true;
        &mut self.history
    }

    fn command(&mut self, code: KeyCode) -> Result<()> {
        use KeyCode::{
            Backspace, Char, Down, End, Enter, Esc, Home, Left, PageDown, PageUp, Right, Up,
        };
        match code {
            Char('q') => self.is_done = true,
            Char('?' | 'h') => self.mode = Mode::Help,
            Char('/') => (self.mode, self.path) = (Mode::Filter, Vec::new()),
            Char('t') => self.mode = Mode::Jump(String::new()),
            Char('v') => (self.shows_services, self.path) = (!self.shows_services, Vec::new()),
            Esc if self.shows_services && self.filter.is_empty() => self.shows_services = false,
            Enter if self.shows_services => {}
            Char('s') => self.sort = after(&sorts(), self.sort, 1),
            Char('S') => self.sort = after(&sorts(), self.sort, sorts().len() - 1),
            Char('g') => match self.history.present().and_then(|interval| interval.grouped) {
                Some(by) => {
                    self.by = by;
                    self.complaint = Some(format!(
                        "This dump was written with --by {}, so it has no other rows.",
                        by.word()
                    ));
                }
                None => (self.by, self.path) = (after(&GROUPINGS, self.by, 1), Vec::new()),
            },
            Char(' ' | 'p') => self.history.toggle_pause()?,
            Left => self.paused().step(-1)?,
            Right => self.paused().step(1)?,
            Home => self.paused().go(0)?,
            End => self.paused().go(usize::MAX)?,
            Up | Char('k') => self.move_cursor(-1),
            Down | Char('j') => self.move_cursor(1),
            PageUp => self.move_cursor(-PAGE),
            PageDown => self.move_cursor(PAGE),
            Enter => {
                let (rows, cursor) = self.rows();
                self.path
                    .extend(rows.get(cursor).map(|row| row.key.clone()));
            }
            Esc | Backspace if self.path.is_empty() => {
                (self.filter, self.chosen) = (String::new(), None)
            }
            Esc | Backspace => self.chosen = self.path.pop(),
            _ => {}
        }
        Ok(())
    }

    fn move_cursor(&mut self, steps: isize) {
        let (rows, cursor) = self.rows();
        let row = rows
            .get(cursor.saturating_add_signed(steps))
            .or(rows.last());
        self.chosen = row.map(|row| row.key.clone());
    }
}
