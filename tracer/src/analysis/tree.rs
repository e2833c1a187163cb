//! Finds `--tree`'s descendants in stored intervals, which have only each process's parent.

use std::collections::{HashMap, HashSet};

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
        let mut children: HashMap<Pid, Vec<usize>> = HashMap::new();
        let mut found = Vec::new();
        for (at, process) in interval.processes.iter().enumerate() {
            let is_member = |pid| pid == root || self.0.contains(&(process.key.boot, pid));
            match is_member(process.key.pid) || is_member(process.ppid) {
                true => found.push(at),
                false => children.entry(process.ppid).or_default().push(at),
            }
        }
        while let Some(at) = found.pop() {
            let process = &mut interval.processes[at];
            process.in_tree = true;
            found.extend(children.remove(&process.key.pid).unwrap_or_default());
            let member = (process.key.boot, process.key.pid);
            match process.exited {
                true => self.0.remove(&member),
                false => self.0.insert(member),
            };
        }
    }
}
