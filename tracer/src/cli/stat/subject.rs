//! Turns a selection into the threads that it means just now.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};

use super::descendants::Descendants;
use crate::counter::Inherit;
use crate::host::cgroup::subtree;
use crate::host::task::{self, Task};
use crate::model::{Pid, Selection, Tid};

/// Processes and threads that were asked for by id or by name.
pub struct Tasks {
    processes: BTreeSet<i32>,
    threads: Vec<Task>,
    families: Vec<Descendants>,
    pub(super) expects_command: bool,
}

impl Tasks {
    /// The threads that have the selection's ids or belong to them, each with its process.
    pub fn living(selection: &Selection) -> HashMap<Tid, Pid> {
        let pids = selection
            .pids
            .iter()
            .chain(&selection.tree)
            .map(|pid| pid.0.cast_signed());
        let tids = selection.tids.iter().map(|tid| tid.0.cast_signed());
        // A leader may have exited and left its other threads running.
        let found = pids
            .chain(tids)
            .filter_map(|id| Task::find(id).or_else(|| Task::threads_of(id).next()));
        found
            .map(|task| (Tid(task.tid.cast_unsigned()), Pid(task.pid.cast_unsigned())))
            .collect()
    }

    /// `--comm` is matched once, here.
    pub fn find(selection: &Selection) -> Result<Tasks> {
        let mut tasks = Tasks {
            processes: selection
                .pids
                .iter()
                .map(|pid| pid.0.cast_signed())
                .collect(),
            threads: selection
                .tids
                .iter()
                .filter_map(|tid| Task::find(tid.0.cast_signed()))
                .collect(),
            families: Vec::new(),
            expects_command: selection.command,
        };
        selection
            .tree
            .into_iter()
            .for_each(|root| tasks.adopt(root));
        if let Some(comm) = &selection.comm {
            let matches =
                |&pid: &i32| Task::read(pid, pid).is_some_and(|leader| comm.is_match(&leader.comm));
            if !selection.has_ids() {
                tasks.processes.extend(task::pids());
            }
            tasks
                .processes
                .extend(tasks.families.drain(..).flat_map(|family| family.members));
            tasks.processes.retain(matches);
            tasks.threads.retain(|thread| matches(&thread.pid));
            ensure!(
                !tasks.have_exited(),
                "no running process matches --comm {comm}"
            );
        }
        Ok(tasks)
    }

    pub(super) fn adopt(&mut self, root: Pid) {
        self.families.push(Descendants::of(root.0.cast_signed()));
    }

    /// Forgets what has ended, since its id may go to a stranger, and learns of new descendants.
    fn refresh(&mut self) {
        self.processes.retain(|&pid| is_alive(pid));
        self.threads = self.threads.iter().filter_map(Task::again).collect();
        self.families.iter_mut().for_each(Descendants::refresh);
    }

    pub(super) fn have_exited(&mut self) -> bool {
        if self.expects_command {
            return false;
        }
        self.refresh();
        let mut descendants = self.families.iter().flat_map(|family| &family.members);
        self.processes.is_empty()
            && self.threads.is_empty()
            && !descendants.any(|&pid| is_alive(pid))
    }

    /// Each living thread once, with the offspring that count as part of it.
    pub(super) fn now(&mut self) -> Vec<(Task, Inherit)> {
        self.refresh();
        let whole = |pids: &BTreeSet<i32>, inherit| -> Vec<_> {
            pids.iter()
                .flat_map(|&pid| Task::threads_of(pid))
                .map(|task| (task, inherit))
                .collect()
        };
        // Where a thread is named twice, the later and wider meaning holds.
        let named = (self
            .threads
            .iter()
            .map(|task| (task.clone(), Inherit::Nothing)))
        .chain(whole(&self.processes, Inherit::Threads))
        .chain(
            self.families
                .iter()
                .flat_map(|family| whole(&family.members, Inherit::Descendants)),
        );
        let unique: BTreeMap<_, _> = named.map(|named| (named.0.tid, named)).collect();
        unique.into_values().collect()
    }
}

fn is_alive(pid: i32) -> bool {
    Task::threads_of(pid).next().is_some()
}

/// The threads of a cgroup and of those below it.
pub(super) fn threads_in(cgroup: &Path) -> Vec<Task> {
    let mut threads = Vec::new();
    for directory in subtree(cgroup) {
        // The list has one name in each version of cgroups.
        for list in ["cgroup.threads", "tasks"] {
            let tids = fs::read_to_string(directory.join(list)).unwrap_or_default();
            threads.extend(tids.lines().filter_map(|tid| Task::find(tid.parse().ok()?)));
        }
    }
    threads
}
