//! Groups, sorts and shortens rows.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use super::select::drop_stray_threads;
use super::{Folds, by_listener};
use crate::model::{By, Figures, Group, Interval, Name, Process, Selection, SortKey, Thread};

/// A row that can be sorted.
pub trait Ranked {
    fn figures(&self) -> &Figures;
    /// The row's pid or tid, or 0 if it has none, and its name.
    fn label(&self) -> (u32, &Name);
}

impl Ranked for Process {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn label(&self) -> (u32, &Name) {
        (self.key.pid.0, &self.comm)
    }
}

impl Ranked for Thread {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn label(&self) -> (u32, &Name) {
        (self.tid.0, &self.comm)
    }
}

impl Ranked for Group {
    fn figures(&self) -> &Figures {
        &self.figures
    }

    fn label(&self) -> (u32, &Name) {
        (0, &self.key)
    }
}

/// Sorts rows. Ties go by id and then by name, so the order is the same every time.
pub fn sort(rows: &mut [impl Ranked], key: SortKey) {
    rows.sort_by_cached_key(|row| {
        let (id, name) = row.label();
        let id = if key == SortKey::Comm { 0 } else { id };
        (Reverse(key.figure(row.figures())), id, name.clone())
    });
}

/// Sums an interval's rows by name or by cgroup. `None` for a `by` that has no groups.
pub fn group(interval: &Interval, by: By) -> Option<Vec<Group>> {
    group_with(interval, &Folds::default(), by)
}

/// As [`group`], with the processes that were folded out of the interval.
pub fn group_with(interval: &Interval, folds: &Folds, by: By) -> Option<Vec<Group>> {
    if matches!(by, By::Process | By::Thread) {
        return None;
    }
    let stored = interval.groups.iter();
    let mut groups: HashMap<_, _> =
        (stored.map(|row| ((row.key.clone(), row.host.clone()), row.clone()))).collect();
    let processes = interval.processes.iter().map(|process| (process, 1));
    for (process, count) in processes.chain(folds.iter().map(|fold| (&fold.sum, fold.count))) {
        let key = (process.group_key(by)?, process.host.clone());
        groups.entry(key).or_default().add(process, count, by);
    }
    let named = groups
        .into_iter()
        .map(|((key, host), sum)| Group { key, host, ..sum });
    let mut groups: Vec<_> = named.collect();
    groups.sort_by(|a, b| a.host.cmp(&b.host));
    Some(groups)
}

/// Applies `--by`, `--sort` and `--top` for a program to read, and returns the groups if there are any.
///
/// With neither of the last two, rows go by id.
pub fn arrange(interval: &mut Interval, selection: &Selection) -> Option<Vec<Group>> {
    let key = match (selection.sort, selection.top) {
        (None, None) => SortKey::Pid,
        (key, _) => key.unwrap_or_default(),
    };
    let top = selection.top.unwrap_or(usize::MAX);
    sort(&mut interval.threads, key);
    let by = selection.by.unwrap_or_default();
    if let Some(mut groups) = group(interval, by) {
        sort(&mut groups, key);
        groups.truncate(top);
        (interval.sockets_mut()).for_each(|it| *it = by_listener(it));
        return Some(groups);
    }
    sort(&mut interval.processes, key);
    if by == By::Thread {
        interval.threads.truncate(top);
        let kept: HashSet<_> = interval.threads.iter().map(|t| t.process).collect();
        interval.processes.retain(|p| kept.contains(&p.key));
    } else if interval.processes.len() > top {
        interval.processes.truncate(top);
        drop_stray_threads(interval);
    }
    None
}
