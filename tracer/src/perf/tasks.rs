//! Who each thread is, from the records of births, renames and deaths.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::bytes::{bounded_name, until_nul};
use super::record::{Record, TaskId};
use crate::model::tree::ancestors;
use crate::model::{Name, Pid, Tid};

/// A thread's last events come after the record of its exit, so it is forgotten only this many later.
const KEPT_AFTER_EXIT: usize = 1 << 16;

#[derive(Clone, Debug, Default)]
pub(crate) struct Task {
    pub pid: u32,
    /// The process that forked this one. Reparenting isn't recorded.
    pub ppid: u32,
    pub comm: Option<Name>,
    /// Known from birth, for a thread that was born during the recording.
    in_tree: Option<bool>,
    pub exited: bool,
}

/// Threads by tid, as the recorder's pid namespace numbers them.
#[derive(Default)]
pub(crate) struct Tasks {
    by_tid: HashMap<u32, Task>,
    tree_roots: Vec<u32>,
    exited: VecDeque<u32>,
    /// Tracepoint fields hold the kernel's own tids. If the recorder's differ, these translate.
    is_namespaced: bool,
    to_local: HashMap<u32, u32>,
    to_kernel: HashMap<u32, u32>,
}

pub(crate) fn name(padded: &[u8]) -> Name {
    bounded_name(until_nul(padded)).into()
}

impl Tasks {
    pub fn new(tree_roots: Vec<u32>) -> Self {
        Self {
            tree_roots,
            ..Self::default()
        }
    }

    pub fn get(&self, tid: u32) -> Option<&Task> {
        self.by_tid.get(&tid)
    }

    pub fn living(&self) -> impl Iterator<Item = (Tid, Pid)> {
        let living = self.by_tid.iter().filter(|(_, task)| !task.exited);
        living.map(|(&tid, task)| (Tid(tid), Pid(task.pid)))
    }

    pub fn apply(&mut self, record: &Record) {
        match *record {
            Record::Comm {
                task, name: comm, ..
            } => {
                let known = self.entry(task);
                (known.comm, known.exited) = (Some(name(comm)), false);
            }
            Record::Fork {
                child,
                parent,
                time_ns: None,
            } if child.pid != parent.pid => self.entry(child).ppid = parent.pid,
            Record::Fork {
                child,
                parent,
                time_ns: Some(_),
            } => {
                let creator = self.get(parent.tid).cloned().unwrap_or_default();
                let task = Task {
                    pid: child.pid,
                    ppid: if child.pid == parent.pid {
                        creator.ppid
                    } else {
                        parent.pid
                    },
                    comm: creator.comm,
                    in_tree: Some(self.is_in_tree(parent.pid)),
                    exited: false,
                };
                self.by_tid.insert(child.tid, task);
            }
            Record::Exit { task, .. } => {
                self.entry(task).exited = true;
                self.exited.push_back(task.tid);
                self.forget_oldest();
            }
            _ => {}
        }
    }

    /// Learns from a sample which process a thread belongs to, and what the kernel calls it.
    pub fn observe(&mut self, task: TaskId, kernel_tid: Option<u32>) {
        if task.tid == TaskId::NONE || task.pid == TaskId::NONE {
            return;
        }
        self.is_namespaced |= kernel_tid.is_some_and(|kernel_tid| kernel_tid != task.tid);
        // Idle, or outside the recorder's namespace.
        if task.tid == 0 {
            return;
        }
        self.entry(task);
        if let Some(kernel_tid) = kernel_tid.filter(|_| self.is_namespaced) {
            self.to_local.insert(kernel_tid, task.tid);
            self.to_kernel.insert(task.tid, kernel_tid);
        }
    }

    pub fn is_namespaced(&self) -> bool {
        self.is_namespaced
    }

    pub fn local_tid(&self, kernel_tid: u32) -> Option<u32> {
        if self.is_namespaced {
            self.to_local.get(&kernel_tid).copied()
        } else {
            Some(kernel_tid)
        }
    }

    pub fn kernel_tid(&self, local_tid: u32) -> Option<u32> {
        if self.is_namespaced {
            self.to_kernel.get(&local_tid).copied()
        } else {
            Some(local_tid)
        }
    }

    /// The thread that a tracepoint's field names, and its process as such a field would name it.
    pub fn by_kernel_tid(&self, kernel_tid: u32) -> Option<(&Task, u32)> {
        let task = self.get(self.local_tid(kernel_tid)?)?;
        Some((task, self.kernel_tid(task.pid).unwrap_or(kernel_tid)))
    }

    /// The name of a thread's process, which is its leader's.
    pub fn process_comm<'a>(&'a self, task: &'a Task) -> Option<&'a Name> {
        self.get(task.pid)
            .and_then(|leader| leader.comm.as_ref())
            .or(task.comm.as_ref())
    }

    pub fn is_in_tree(&self, pid: u32) -> bool {
        if self.tree_roots.is_empty() {
            return false;
        }
        let parent = |&pid: &u32| Some(self.get(pid)?.ppid).filter(|&ppid| ppid != 0);
        let known = |pid| match self.tree_roots.contains(&pid) {
            true => Some(true),
            false => self.get(pid)?.in_tree,
        };
        ancestors(pid, parent).find_map(known).unwrap_or(false)
    }

    fn entry(&mut self, id: TaskId) -> &mut Task {
        let task = self.by_tid.entry(id.tid).or_default();
        task.pid = id.pid;
        task
    }

    fn forget_oldest(&mut self) {
        if self.exited.len() > KEPT_AFTER_EXIT
            && let Some(tid) = self.exited.pop_front()
            && self.get(tid).is_some_and(|task| task.exited)
        {
            self.by_tid.remove(&tid);
            if let Some(kernel_tid) = self.to_kernel.remove(&tid) {
                self.to_local.remove(&kernel_tid);
            }
        }
    }
}
