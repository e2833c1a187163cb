//! Notices when `-p` names a process that leaves all the work to its descendants.

use foldhash::HashMap;

use crate::model::tree::ancestors;
use crate::model::{Interval, Pid, ProcessGroup, Selection};

const MAX_GENERATIONS: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct IdleParent {
    pub group: ProcessGroup,
    own_ns: u64,
    /// How long its descendants ran or were held up.
    pub descendants_ns: u64,
}

#[derive(Default)]
pub struct IdleParents {
    named: HashMap<Pid, IdleParent>,
    length_ns: u64,
}

impl IdleParents {
    /// The interval must still have all its rows.
    pub fn add(&mut self, interval: &Interval, selection: &Selection) {
        if selection.pids.is_empty() || selection.tree.is_some() {
            return;
        }
        self.length_ns = self.length_ns.saturating_add(interval.length_ns);
        let rows = interval.processes.iter();
        let parents: HashMap<_, _> = rows.clone().map(|row| (row.key.pid, row.ppid)).collect();
        for row in rows {
            let active_ns = row.figures.active_ns();
            let line = ancestors(row.key.pid, |pid| parents.get(pid).copied());
            let mut line = line.take(if active_ns > 0 { MAX_GENERATIONS } else { 1 });
            let Some(pid) = line.find(|pid| selection.pids.contains(pid)) else {
                continue;
            };
            let named = self.named.entry(pid).or_default();
            if pid == row.key.pid {
                named.group = ProcessGroup::of(row);
                named.own_ns = named.own_ns.saturating_add(active_ns);
            } else {
                named.descendants_ns = named.descendants_ns.saturating_add(active_ns);
            }
        }
    }

    /// The one whose descendants did most, if that is ten times what it did itself.
    pub fn worst(&self) -> Option<IdleParent> {
        let idle = self.named.iter().filter(|(_, named)| {
            named.descendants_ns / 10 >= named.own_ns && named.descendants_ns > self.length_ns / 50
        });
        let (&pid, named) = idle.max_by_key(|(pid, named)| (named.descendants_ns, **pid))?;
        let mut named = named.clone();
        // With `--skip-idle` it may have no row at all.
        if named.group.pids.is_empty() {
            (named.group.comm, named.group.pids) = ("process".into(), vec![pid]);
            named.group.count = Some(1);
        }
        Some(named)
    }
}
