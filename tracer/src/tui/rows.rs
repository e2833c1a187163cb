//! The rows on the screen, and which part of an interval each stands for.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::analysis::{self, Ranked};
use crate::model::{
    By, Cgroup, FamilyKey, Figures, Interval, Name, PodName, Process, ProcessGroup, ProcessKey,
    Quota, Thread, ThreadState, Tid,
};

/// What follows a row from one interval to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    Process(ProcessKey),
    /// Several processes that belong together, as one row among the processes.
    Family(FamilyKey),
    Thread(ProcessKey, Tid),
    Comm(Name),
    Cgroup(Name),
}

impl Key {
    pub fn of(process: &Process, by: By) -> Self {
        (process.group_key(by)).map_or(Self::Process(process.key), |name| Self::of_group(&name, by))
    }

    fn of_group(name: &Name, by: By) -> Self {
        match by {
            By::Cgroup => Self::Cgroup(name.clone()),
            _ => Self::Comm(name.clone()),
        }
    }

    /// Whether a process is this row, or a part of it.
    fn holds(&self, process: &Process) -> bool {
        match self {
            Self::Family(key) => process.family_key() == *key,
            _ => Self::of(process, self.by()) == *self,
        }
    }

    /// How the rows that have this kind of key are grouped.
    pub fn by(&self) -> By {
        match self {
            Self::Process(_) | Self::Family(_) => By::Process,
            Self::Thread(..) => By::Thread,
            Self::Comm(_) => By::Comm,
            Self::Cgroup(_) => By::Cgroup,
        }
    }
}

pub struct Row {
    pub key: Key,
    /// A pid, a tid, or how many processes a group has. A family has its head's pid.
    pub id: u32,
    pub name: Name,
    pub cgroup: Option<Cgroup>,
    /// The processes that the row stands for. A thread or a group has none.
    pub group: ProcessGroup,
    pub quota: Option<Arc<Quota>>,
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
    /// Its name, and then its pod's without the namespace.
    pub fn caption(&self) -> String {
        match PodName::parts(self.group.cgroup.as_ref().and_then(|it| it.pod.as_ref())) {
            [_, Some(pod), _] => format!("{} · {pod}", self.name),
            _ => self.name.to_string(),
        }
    }

    /// `text` is in lower case.
    pub fn matches(&self, text: &str) -> bool {
        let places = self.cgroup.iter().flat_map(|it| [&it.path, it.name()]);
        let mut names = [&self.name].into_iter().chain(places);
        let mut ids = [self.id]
            .into_iter()
            .chain(self.group.pids.iter().map(|pid| pid.0));
        names.any(|name| name.to_lowercase().contains(text)) || ids.any(|id| id.to_string() == text)
    }
}

fn process(process: &Process) -> Row {
    Row {
        key: Key::Process(process.key),
        id: process.key.pid.0,
        name: process.comm.clone(),
        cgroup: process.cgroup.clone(),
        group: ProcessGroup::of(process),
        quota: process.quota.clone(),
        state: None,
        figures: process.figures.clone(),
    }
}

/// A row for each process, but one for a service with its workers, and for a parent's short-lived children.
fn families(interval: &Interval) -> Vec<Row> {
    let mut families: BTreeMap<FamilyKey, Vec<&Process>> = BTreeMap::new();
    for process in &interval.processes {
        families
            .entry(process.family_key())
            .or_default()
            .push(process);
    }
    let row = |(key, members): (FamilyKey, Vec<&Process>)| {
        let mut row = process(members[0]);
        for member in &members[1..] {
            row.group.include(&ProcessGroup::of(member));
            row.figures.add(&member.figures);
            row.quota = row.quota.or(member.quota.clone());
        }
        if members.len() > 1 {
            let head = row
                .group
                .family
                .as_ref()
                .and_then(|family| family.comm.as_ref());
            let head = head
                .filter(|head| **head != key.comm)
                .map(|head| format!(" ({head})"));
            row.name = format!(
                "{} ×{}{}",
                key.comm,
                members.len(),
                head.unwrap_or_default()
            )
            .into();
            (row.id, row.key) = (key.head.0, Key::Family(key));
        }
        row
    };
    families.into_iter().map(row).collect()
}

fn thread(thread: &Thread) -> Row {
    Row {
        key: Key::Thread(thread.process, thread.tid),
        id: thread.tid.0,
        name: thread.comm.clone(),
        cgroup: None,
        group: ProcessGroup::default(),
        quota: None,
        state: Some(thread.state),
        figures: thread.figures.clone(),
    }
}

pub fn all(interval: &Interval, by: By) -> Vec<Row> {
    let Some(groups) = analysis::group(interval, by) else {
        return match by {
            By::Thread => interval.threads.iter().map(thread).collect(),
            _ => families(interval),
        };
    };
    let rows = groups.into_iter().map(|group| Row {
        key: Key::of_group(&group.key, by),
        id: group.process_count as u32,
        name: group.name().clone(),
        cgroup: group.cgroup(Some(by)),
        group: ProcessGroup::default(),
        quota: group.quota,
        state: None,
        figures: group.figures,
    });
    rows.collect()
}

/// One row. A process has one even where it is part of a family.
pub fn find(interval: &Interval, key: &Key) -> Option<Row> {
    match key {
        Key::Process(_) => interval
            .processes
            .iter()
            .find(|row| key.holds(row))
            .map(process),
        _ => all(interval, key.by())
            .into_iter()
            .find(|row| row.key == *key),
    }
}

/// A group's or a family's processes, or a process's threads.
pub fn parts(interval: &Interval, whole: &Key) -> Vec<Row> {
    match whole {
        Key::Thread(..) => Vec::new(),
        Key::Process(key) => interval
            .threads
            .iter()
            .filter(|row| row.process == *key)
            .map(thread)
            .collect(),
        _ => (interval.processes.iter().filter(|row| whole.holds(row)))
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
    let processes = interval.processes.iter().flat_map(move |row| {
        [Key::of(row, by), Key::Family(row.family_key())].map(|key| (key, row.figures.active_ns()))
    });
    let groups = (interval.groups.iter())
        .map(move |row| (Key::of_group(&row.key, by), row.figures.active_ns()));
    threads
        .chain(processes)
        .chain(groups)
        .filter(|entry| keys.contains(&entry.0))
}
