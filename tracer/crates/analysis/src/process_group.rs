//! A process group is what a sentence names: one process, or several that belong together.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::model::explanation::ProcessGroup;
use crate::model::{By, Cause, Cgroup, Family, Group, Kin, Name, Pid, Process, Tie};

/// Two processes of one name may well be a victim and its culprit. This many that behave alike are a pool.
pub const LEAST_SIBLINGS: usize = 3;
/// Siblings are alike if they differ by less than this factor.
pub const LIKENESS: u64 = 4;
const KEPT_PIDS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ProcessRef {
    /// The name of the process, of the busiest of several, or of a group in dumps that have only groups.
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    /// The first few, in order.
    pub pids: Vec<Pid>,
    /// How many processes it has, if that is known.
    pub count: Option<u64>,
    pub family: Option<Family>,
    /// Whether some of its processes have other names.
    pub is_mixed: bool,
}

impl ProcessRef {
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
            count: Some(group.process_count),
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

    pub fn of_process_group(group: &ProcessGroup) -> Self {
        let mut pids = group.pids.clone();
        pids.truncate(KEPT_PIDS);
        pids.sort();
        Self {
            comm: group.process_comm.clone(),
            cgroup: group.cgroup.clone(),
            pids,
            count: Some(group.process_count() as u64),
            ..Self::default()
        }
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

    pub fn is_cgroup(&self) -> bool {
        self.pids.is_empty() && self.cgroup.as_deref() == Some(&self.comm)
    }

    pub fn tie(&self) -> Option<Tie> {
        self.family.as_ref().map(|family| family.tie)
    }

    pub fn kin(&self) -> Kin {
        let pid = self.pids.first().copied().unwrap_or_default();
        Kin::new(pid, &self.comm, &self.cgroup, &self.family)
    }

    /// Takes in more processes. Those that it is known to have already count once.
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

/// Whether threads work so long between sleeps that they are computing, and not answering anyone.
pub fn is_batch(working_ns: u64, sleeps: u64) -> bool {
    working_ns / sleeps.saturating_add(1) >= 50_000_000
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    pub is_batch: bool,
    /// Whether it is the very process group whose waiting is being explained.
    pub is_own: bool,
}

/// What is summed when process groups are gathered.
pub trait Part {
    fn group(&mut self) -> &mut ProcessRef;
    fn size(&self) -> u64;
    /// Adds all but the process group.
    fn add(&mut self, other: Self);
    /// Parts that differ in this play different roles, so they stay apart even within a family.
    fn role(&self) -> Role {
        Role::default()
    }
}

impl Part for (ProcessRef, u64) {
    fn group(&mut self) -> &mut ProcessRef {
        &mut self.0
    }

    fn size(&self) -> u64 {
        self.1
    }

    fn add(&mut self, other: Self) {
        self.1 = self.1.saturating_add(other.1);
    }
}

/// Sums the parts that belong together, and puts the largest first.
pub fn gather<T: Part>(parts: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_by_key(|part| Reverse(part.size()));
    join_short_lived(&mut parts);
    let mut places = HashMap::default();
    let mut families: Vec<Vec<T>> = Vec::new();
    for mut part in parts {
        let role = part.role();
        let group = part.group();
        let key = match (&group.family, group.kin()) {
            (Some(family), kin) if family.tie == Tie::Sibling => (
                Kin {
                    head: family.pid,
                    ..kin
                },
                (role, true),
            ),
            // What one script starts is one process group, whatever the programs.
            (_, kin) if kin.is_short_lived => (
                Kin {
                    comm: Name::default(),
                    ..kin
                },
                Default::default(),
            ),
            (_, kin) => (kin, (role, false)),
        };
        let place = *places.entry(key).or_insert_with(|| {
            families.push(Vec::new());
            families.len() - 1
        });
        families[place].push(part);
    }
    let mut gathered: Vec<_> = families.into_iter().flat_map(join).collect();
    gathered.sort_by_key(|part| Reverse(part.size()));
    gathered
}

/// Where a parent's batch jobs of one name often end young, the few that last are no different.
fn join_short_lived<T: Part>(parts: &mut [T]) {
    let kind = |group: &ProcessRef| Some((group.family.as_ref()?.pid, group.comm.clone()));
    let mut counts: HashMap<_, u64> = HashMap::default();
    for group in parts
        .iter_mut()
        .map(T::group)
        .filter(|group| group.tie() == Some(Tie::ShortLived))
    {
        let count = counts.entry(kind(group)).or_default();
        *count = count.saturating_add(group.count.unwrap_or(1));
    }
    for part in parts.iter_mut().filter(|part| part.role().is_batch) {
        let group = part.group();
        let is_common = counts
            .get(&kind(group))
            .is_some_and(|&count| count >= LEAST_SIBLINGS as u64);
        if let Some(family) = group
            .family
            .as_mut()
            .filter(|family| is_common && family.tie == Tie::Sibling)
        {
            family.tie = Tie::ShortLived;
        }
    }
}

/// `family` has its largest first.
fn join<T: Part>(mut family: Vec<T>) -> Vec<T> {
    let mut count = family.len();
    if family[0].group().tie() == Some(Tie::Sibling) {
        let least = family[0].size() / LIKENESS;
        count = family.partition_point(|part| part.size() >= least);
        if count < LEAST_SIBLINGS {
            return family;
        }
    }
    let apart = family.split_off(count);
    let sum = family.into_iter().reduce(|mut sum, mut part| {
        sum.group().include(part.group());
        sum.add(part);
        sum
    });
    sum.into_iter().chain(apart).collect()
}
