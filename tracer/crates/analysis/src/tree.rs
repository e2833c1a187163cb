//! Finds `--tree`'s descendants in stored intervals, which have only each process's parent.

use std::collections::HashSet;

use crate::model::tree::descendants;
use crate::model::{Interval, Pid};

/// The living members, by boot and pid.
#[derive(Default)]
pub struct Tree(HashSet<(u32, Pid)>);

impl Tree {
    /// Sets `in_tree`. Intervals must come in order.
    pub fn mark(&mut self, interval: &mut Interval, root: Option<Pid>) {
        let Some(root) = root else {
            return;
        };
        let rows = &interval.processes;
        let (roots, others): (Vec<_>, Vec<_>) = (0..rows.len()).partition(|&at| {
            let is_member = |pid| pid == root || self.0.contains(&(rows[at].key.boot, pid));
            is_member(rows[at].key.pid) || is_member(rows[at].ppid)
        });
        let others = others.into_iter().map(|at| (rows[at].ppid, at));
        for at in descendants(roots, others, |&at| rows[at].key.pid) {
            let process = &mut interval.processes[at];
            process.in_tree = true;
            let member = (process.key.boot, process.key.pid);
            match process.exited {
                true => self.0.remove(&member),
                false => self.0.insert(member),
            };
        }
    }
}
