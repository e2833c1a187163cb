//! Drops the rows that a selection leaves out.

use std::collections::{HashMap, HashSet};

use crate::model::explanation::Episode;
use crate::model::{Figures, Group, Interval, Process, ProcessKey, Selection, Threads};

/// Applies `-p`, `-t` and the tree, and returns the processes that it took out.
/// A process that only `-t` names is the sum of the named threads.
pub fn select_ids(interval: &mut Interval, selection: &Selection) -> Vec<Process> {
    if !selection.has_ids() {
        return Vec::new();
    }
    let whole: HashSet<ProcessKey> = (interval.processes.iter())
        .filter(|process| selection.names_process(process.key.pid, process.in_tree))
        .map(|process| process.key)
        .collect();

    let mut parts: HashMap<ProcessKey, (u64, Figures)> = HashMap::new();
    interval.threads.retain(|thread| {
        let is_part = !whole.contains(&thread.process) && selection.tids.contains(&thread.tid);
        if is_part {
            let (count, figures) = parts.entry(thread.process).or_default();
            *count += 1;
            figures.add(&thread.figures);
        }
        is_part || whole.contains(&thread.process)
    });
    let others = interval.processes.extract_if(.., |process| {
        let Some(part) = parts.remove(&process.key) else {
            return !whole.contains(&process.key);
        };
        (process.thread_count, process.figures) = part;
        process.threads_started = 0;
        false
    });
    let others = others.collect();
    // A socket belongs to the whole process, so `-t` takes all of that process's requests.
    let kept: HashSet<_> = interval.processes.iter().map(|row| row.key.pid).collect();
    for services in interval.sockets_mut() {
        services.retain(|it| kept.contains(&it.pid) || selection.pids.contains(&it.pid));
    }
    others
}

/// Applies `--comm`, `-G` and `--pod`, and returns the processes that it took out.
pub fn narrow(interval: &mut Interval, selection: &Selection) -> Vec<Process> {
    let is_out = |p: &mut Process| !selection.admits(&p.comm, p.cgroup.as_ref());
    let others: Vec<_> = interval.processes.extract_if(.., is_out).collect();
    if !others.is_empty() {
        drop_stray_threads(interval);
    }
    for services in interval.sockets_mut() {
        services.retain(|it| selection.admits(&it.comm, it.cgroup.as_ref()));
    }
    others
}

/// Applies the same to stored groups, and returns those that it took out.
pub fn narrow_groups(interval: &mut Interval, selection: &Selection) -> Vec<Group> {
    let by = interval.grouped;
    let is_out = |row: &mut Group| !selection.admits(&row.key, row.cgroup(by).as_ref());
    interval.groups.extract_if(.., is_out).collect()
}

/// Applies a selection to the slow episodes of an interval whose rows have had it applied. Returns those that it took out.
pub fn select_slow(interval: &mut Interval, selection: &Selection) -> Vec<Episode> {
    let Some(slow) = interval
        .slow
        .as_mut()
        .filter(|_| !selection.is_everything())
    else {
        return Vec::new();
    };
    let rows = &interval.processes;
    let tree: HashSet<_> = (rows.iter().filter(|row| row.in_tree))
        .map(|row| row.key.pid)
        .collect();
    let programs: HashSet<_> = rows.iter().map(|row| (&row.comm, &row.cgroup)).collect();
    let passes = |group: &Threads| {
        let is_named = group
            .processes
            .pids
            .iter()
            .any(|&pid| selection.names_process(pid, tree.contains(&pid)))
            || group.tid.is_some_and(|tid| selection.tids.contains(&tid));
        is_named && selection.admits(&group.processes.comm, group.processes.cgroup.as_ref())
    };
    slow.retain(passes, |(comm, cgroup)| match selection.has_ids() {
        true => programs.contains(&(comm, cgroup)),
        false => selection.admits(comm, cgroup.as_ref()),
    })
}

/// The same for the stacks of `--profile`. They are of whole processes, so `-t` takes all of its process's.
pub fn select_profile(interval: &mut Interval, selection: &Selection) {
    if let Some(profile) = interval
        .profile
        .as_mut()
        .filter(|_| !selection.is_everything())
    {
        let kept: HashSet<_> = interval.processes.iter().map(|row| row.key.pid).collect();
        profile.retain(|it| {
            (kept.contains(&it.pid) || selection.names_process(it.pid, false))
                && selection.admits(&it.comm, it.cgroup.as_ref())
        });
    }
}

/// Applies `--skip-idle`. An exit is always kept, and so is a process that slept with a request or a call open.
pub fn drop_idle(interval: &mut Interval) {
    let sockets = interval.sockets_mut().flatten();
    let waiting: HashSet<_> = sockets.map(|it| it.pid).collect();
    interval.processes.retain(|process| {
        process.exited || !process.figures.only_slept() || waiting.contains(&process.key.pid)
    });
    (interval.threads).retain(|thread| thread.exited() || !thread.figures.only_slept());
}

/// Drops the threads whose process has no row.
pub(super) fn drop_stray_threads(interval: &mut Interval) {
    let kept: HashSet<ProcessKey> = interval.processes.iter().map(|p| p.key).collect();
    (interval.threads).retain(|thread| kept.contains(&thread.process));
}
