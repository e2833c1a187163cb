//! Follows a process's descendants through `/proc`.

use std::collections::BTreeSet;

use crate::host::task::{Task, pids};
use crate::model::tree::descendants;

/// A process and its descendants.
pub(super) struct Descendants {
    pub members: BTreeSet<i32>,
    /// Every process at the last look, so that only newcomers are read.
    seen: BTreeSet<i32>,
}

impl Descendants {
    pub(super) fn of(root: i32) -> Descendants {
        let mut family = Descendants {
            members: [root].into(),
            seen: [root].into(),
        };
        family.refresh();
        family
    }

    pub(super) fn refresh(&mut self) {
        let present: BTreeSet<_> = pids().collect();
        let newcomers = (present.difference(&self.seen))
            .filter_map(|&pid| Some((Task::read(pid, pid)?.parent, pid)));
        let found = descendants(self.members.iter().copied(), newcomers, |&pid| pid);
        self.members.extend(found);
        self.members.retain(|pid| present.contains(pid));
        self.seen = present;
    }
}
