//! The rows on the screen, and which part of an interval each stands for.

use std::collections::HashSet;

use crate::analysis::{self, Ranked};
use crate::model::{By, Figures, Interval, Name, Process, ProcessKey, Thread, ThreadState, Tid};

/// What follows a row from one interval to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Process(ProcessKey),
    Thread(ProcessKey, Tid),
    Comm(Name),
    Cgroup(Name),
}

impl Key {
    pub fn of(process: &Process, by: By) -> Self {
        match by {
            By::Comm => Self::Comm(process.comm.clone()),
            By::Cgroup => Self::Cgroup(process.cgroup.clone().unwrap_or("unknown".into())),
            By::Process | By::Thread => Self::Process(process.key),
        }
    }

    /// How the rows that have this kind of key are grouped.
    pub fn by(&self) -> By {
        match self {
            Self::Process(_) => By::Process,
            Self::Thread(..) => By::Thread,
            Self::Comm(_) => By::Comm,
            Self::Cgroup(_) => By::Cgroup,
        }
    }
}

pub struct Row {
    pub key: Key,
    /// A pid, a tid, or how many processes a group has.
    pub id: u32,
    pub name: Name,
    pub cgroup: Option<Name>,
    pub state: Option<ThreadState>,
    pub figures: Figures,
}

impl Ranked for Row {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn label(&self) -> (u32, &Name) {
        (self.id, &self.name)
    }
}

impl Row {
    /// `text` is in lower case.
    pub fn matches(&self, text: &str) -> bool {
        let mut names = [&self.name].into_iter().chain(&self.cgroup);
        names.any(|name| name.to_lowercase().contains(text)) || self.id.to_string() == text
    }
}

fn process(process: &Process) -> Row {
    Row {
        key: Key::Process(process.key),
        id: process.key.pid.0,
        name: process.comm.clone(),
        cgroup: process.cgroup.clone(),
        state: None,
        figures: process.figures.clone(),
    }
}

fn thread(thread: &Thread) -> Row {
    Row {
        key: Key::Thread(thread.process, thread.tid),
        id: thread.tid.0,
        name: thread.comm.clone(),
        cgroup: None,
        state: Some(thread.state),
        figures: thread.figures.clone(),
    }
}

pub fn all(interval: &Interval, by: By) -> Vec<Row> {
    let Some(groups) = analysis::group(interval.processes.iter().map(|p| (p, 1)), by) else {
        return match by {
            By::Thread => interval.threads.iter().map(thread).collect(),
            _ => interval.processes.iter().map(process).collect(),
        };
    };
    let key = if by == By::Comm {
        Key::Comm
    } else {
        Key::Cgroup
    };
    let rows = groups.into_iter().map(|group| Row {
        key: key(group.key.clone()),
        id: group.process_count as u32,
        name: group.key,
        cgroup: None,
        state: None,
        figures: group.figures,
    });
    rows.collect()
}

/// A group's processes, or a process's threads.
pub fn parts(interval: &Interval, whole: &Key) -> Vec<Row> {
    match whole {
        Key::Thread(..) => Vec::new(),
        Key::Process(key) => interval
            .threads
            .iter()
            .filter(|row| row.process == *key)
            .map(thread)
            .collect(),
        _ => (interval
            .processes
            .iter()
            .filter(|row| Key::of(row, whole.by()) == *whole))
        .map(process)
        .collect(),
    }
}

/// The active time of the rows with these keys, which are all of one kind.
pub fn activity<'a>(
    interval: &'a Interval,
    keys: &'a HashSet<Key>,
    by: By,
) -> impl Iterator<Item = (Key, u64)> + 'a {
    let threads = interval.threads.iter().filter(move |_| by == By::Thread);
    let threads = threads.map(|row| (Key::Thread(row.process, row.tid), row.figures.active_ns()));
    let processes = interval
        .processes
        .iter()
        .map(move |row| (Key::of(row, by), row.figures.active_ns()));
    threads
        .chain(processes)
        .filter(|entry| keys.contains(&entry.0))
}
