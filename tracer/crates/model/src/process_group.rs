//! A process group is what a sentence names: one process, or several that belong together.

use std::sync::Arc;

use super::{
    By, Cause, Cgroup, Family, FamilyKey, Group, Name, Pid, Process, Relation, Shortage, Tid,
};

const KEPT_PIDS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessGroup {
    /// The name of the process, of the busiest of several, or of a group in dumps that have only groups.
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    /// It may have more than these.
    pub pids: Vec<Pid>,
    /// How many processes it has, if that is known.
    pub count: Option<u64>,
    pub family: Option<Family>,
    /// Whether some of its processes have other names.
    pub is_mixed: bool,
}

impl ProcessGroup {
    /// As a `comm` with no pids: the kernel's writing of dirty pages, for the group's cgroup if it has one.
    pub const WRITEBACK: &str = "[writeback]";

    /// Processes of one name. With no pids, it is a thread whose name was never learnt, or writeback.
    pub fn of_pids(comm: Name, cgroup: Option<Cgroup>, pids: Vec<Pid>) -> Self {
        Self {
            comm,
            cgroup,
            count: Some(pids.len() as u64),
            pids,
            ..Self::default()
        }
    }

    pub fn of(process: &Process) -> Self {
        Self {
            comm: process.comm.clone(),
            cgroup: process.cgroup.clone(),
            pids: Vec::from_iter((process.others == 0).then_some(process.key.pid)),
            count: Some(process.others.saturating_add(1)),
            family: process.family.clone(),
            is_mixed: false,
        }
    }

    pub fn of_group(group: &Group, by: Option<By>) -> Self {
        Self {
            comm: group.key.clone(),
            cgroup: group.cgroup(by),
            count: Some(group.process_count).filter(|&count| count > 0),
            ..Self::default()
        }
    }

    pub fn of_cgroup(cgroup: Cgroup) -> Self {
        Self {
            comm: cgroup.path.clone(),
            cgroup: Some(cgroup),
            ..Self::default()
        }
    }

    /// The same with only its first few pids, in the order of their numbers.
    pub fn brief(&self) -> Self {
        let mut brief = self.clone();
        brief.pids.truncate(KEPT_PIDS);
        brief.pids.sort();
        brief
    }

    pub fn of_cause(cause: &Cause) -> Option<Self> {
        let Cause::Culprit {
            pid,
            comm,
            cgroup,
            family,
        } = cause
        else {
            return None;
        };
        Some(Self {
            comm: comm
                .clone()
                .or(cgroup.as_ref().map(|it| it.path.clone()))
                .unwrap_or("unknown".into()),
            cgroup: cgroup.clone(),
            pids: Vec::from_iter(*pid),
            count: pid.map(|_| 1),
            family: family.clone(),
            is_mixed: false,
        })
    }

    pub fn head_of(family: &Family) -> Self {
        Self {
            comm: family.comm.clone().unwrap_or("unknown".into()),
            pids: vec![family.pid],
            count: Some(1),
            ..Self::default()
        }
    }

    /// Its pid, if it is one process.
    pub fn pid(&self) -> Option<Pid> {
        self.pids.first().copied().filter(|_| self.count == Some(1))
    }

    /// Whether the two are known to have a process in common. They must be of one host.
    pub fn meets(&self, other: &Self) -> bool {
        self.pids.iter().any(|pid| other.pids.contains(pid))
    }

    pub fn is_cgroup(&self) -> bool {
        self.pids.is_empty() && self.cgroup.as_deref() == Some(&self.comm)
    }

    pub fn relation(&self) -> Option<Relation> {
        self.family.as_ref().map(|family| family.relation)
    }

    pub fn family_key(&self) -> FamilyKey {
        let pid = self.pids.first().copied().unwrap_or_default();
        FamilyKey::new(pid, &self.comm, &self.cgroup, &self.family)
    }

    /// Takes in more processes. Those that it is known to have already count once. Its own pids must be in order.
    pub fn include(&mut self, other: &Self) {
        let mut known = 0;
        for pid in &other.pids {
            match self.pids.binary_search(pid) {
                Ok(_) => known += 1,
                Err(at) if self.pids.len() < KEPT_PIDS => self.pids.insert(at, *pid),
                Err(_) => {}
            }
        }
        self.count = (self.count.zip(other.count)).map(|(a, b)| a.saturating_add(b) - known);
        self.family = self.family.take().or(other.family.clone());
        // A container may have had no name yet.
        if let Some((own, later)) = self.cgroup.as_mut().zip(other.cgroup.as_ref())
            && own == later
            && later.pod.is_some()
        {
            own.pod.clone_from(&later.pod);
        }
        self.is_mixed |= other.is_mixed || other.comm != self.comm;
    }
}

/// One thread, or several of a process group. It is who takes a step in a chain of waits.
#[derive(Clone, Debug, Default)]
pub struct Threads {
    /// Its `pids` have the most time first. It has none for writeback, and if the thread's name was never learnt.
    pub processes: ProcessGroup,
    /// Missing for several threads.
    pub tid: Option<Tid>,
    pub threads: usize,
    /// The threads' name if they share one, and otherwise their process's.
    pub comm: Name,
    /// Why it was last short of memory, if it was.
    pub shortage: Option<Arc<Shortage>>,
    /// Equal for the threads that may be merged. See [`FamilyKey::id`].
    pub family: u64,
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
}

impl Threads {
    pub const MAX_PIDS: usize = 1024;

    /// Takes in another's processes. Those that are not listed may be the same in both, so the count is the least that it can be.
    pub fn include(&mut self, other: &Self) {
        let ProcessGroup { pids, count, .. } = &mut self.processes;
        for pid in &other.processes.pids {
            if pids.len() < Self::MAX_PIDS && !pids.contains(pid) {
                pids.push(*pid);
            }
        }
        *count = (*count)
            .max(other.processes.count)
            .max(Some(pids.len() as u64));
        self.tid.take_if(|tid| other.tid != Some(*tid));
    }
}
