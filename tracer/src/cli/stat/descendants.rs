//! Follows a process's descendants through `/proc`.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::task::{Task, pids};

/// A process and its descendants.
pub(super) struct Family {
    pub members: BTreeSet<i32>,
    /// Every process at the last look, so that only newcomers are read.
    seen: BTreeSet<i32>,
}

impl Family {
    pub(super) fn of(root: i32) -> Family {
        let mut family = Family {
            members: [root].into(),
            seen: [root].into(),
        };
        family.refresh();
        family
    }

    pub(super) fn refresh(&mut self) {
        let present: BTreeSet<_> = pids().collect();
        let mut children: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
        for newcomer in present
            .difference(&self.seen)
            .filter_map(|&pid| Task::read(pid, pid))
        {
            children
                .entry(newcomer.parent)
                .or_default()
                .push(newcomer.pid);
        }
        let mut unvisited: Vec<_> = self.members.iter().copied().collect();
        while let Some(pid) = unvisited.pop() {
            self.members.insert(pid);
            unvisited.extend(children.remove(&pid).unwrap_or_default());
        }
        self.members.retain(|pid| present.contains(pid));
        self.seen = present;
    }
}
