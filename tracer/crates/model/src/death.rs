//! A process that has ended, with all that tells whether that is trouble.

use super::{Exit, MemoryLimit, Pid, Process, ProcessGroup};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    pub group: ProcessGroup,
    pub ppid: Pid,
    pub exit: Exit,
    pub peak_bytes: Option<u64>,
    /// The limit on memory that it was short of.
    pub limit: Option<MemoryLimit>,
    /// Whether it has another cgroup than its parent, as the main process of a unit or a container has.
    pub is_managed: bool,
}

impl Death {
    pub fn of(process: &Process, parent: Option<&Process>) -> Option<Self> {
        Some(Self {
            exit: **process.exit.as_ref()?,
            group: ProcessGroup::of(process),
            ppid: process.ppid,
            peak_bytes: process.figures.rss_bytes,
            limit: process.shortage.as_ref().and_then(|it| it.limit.clone()),
            is_managed: parent.is_some_and(|it| it.cgroup != process.cgroup),
        })
    }
}
