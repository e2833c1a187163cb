//! What `/proc` says of the threads that were there before a live stream began.

use crate::host::cgroup::membership;
use crate::host::task::{self, Task};
use crate::model::Selection;
use crate::model::tree::ancestors;
use crate::perf::record::{Record, TaskId};
use crate::perf::tasks::Tasks;

/// Call this once the stream is open, so that a thread is either found here or seen being born.
pub(crate) fn tasks(selection: &Selection) -> Tasks {
    let own_tree = selection.command.then(std::process::id);
    let mut tasks = Tasks::new(
        selection
            .tree
            .map(|root| root.0)
            .into_iter()
            .chain(own_tree)
            .collect(),
    );
    for process in task::pids().filter_map(|pid| Task::read(pid, pid)) {
        let parent = TaskId {
            pid: process.parent as u32,
            tid: process.parent as u32,
        };
        for thread in Task::threads_of(process.pid) {
            let task = TaskId {
                pid: thread.pid as u32,
                tid: thread.tid as u32,
            };
            tasks.apply(&Record::Fork {
                child: task,
                parent,
                time_ns: None,
            });
            tasks.apply(&Record::Comm {
                task,
                name: thread.comm.as_bytes(),
                is_exec: false,
            });
        }
    }
    tasks
}

/// A process's cgroup, in the hierarchy that has the cpu controller. One that is already gone is
/// taken to have stayed in its parent's.
pub(super) fn cgroup(pid: u32, tasks: &Tasks) -> Option<String> {
    const MAX_GENERATIONS: usize = 64;
    let lineage = ancestors(pid, |&pid| Some(tasks.get(pid)?.ppid));
    let is_alive = |pid: &u32| tasks.get(*pid).is_none_or(|task| !task.exited);
    lineage
        .take(MAX_GENERATIONS)
        .filter(is_alive)
        .find_map(|pid| {
            let path = membership(pid, "cpu")?;
            // A zombie shows the root on cgroup v1.
            Task::threads_of(pid as i32).next().map(|_| path)
        })
}
