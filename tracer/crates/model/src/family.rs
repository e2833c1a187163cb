//! Which processes belong together. A name alone never says so.

use std::hash::BuildHasher;

use super::{Cgroup, Name, Pid};

/// How a process is related to the head of its family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Relation {
    /// The head forked it, and it runs the head's program.
    Worker,
    /// It lives under a second, and the head is the lasting process that started it.
    ShortLived,
    /// The head started several of its name. They are one thing only if they also behave alike.
    Sibling,
}

impl Relation {
    pub const ALL: [Self; 3] = [Self::Worker, Self::ShortLived, Self::Sibling];

    pub fn word(self) -> &'static str {
        ["worker", "short_lived", "sibling"][self as usize]
    }
}

/// The head of a process's family, and the relation to it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Family {
    pub pid: Pid,
    /// Missing if the head has no row.
    pub comm: Option<Name>,
    pub relation: Relation,
}

/// Equal for a service and its workers, and for one head's short-lived processes of one name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FamilyKey {
    pub head: Pid,
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    pub is_short_lived: bool,
}

impl FamilyKey {
    pub fn new(pid: Pid, comm: &Name, cgroup: &Option<Cgroup>, family: &Option<Family>) -> Self {
        let family = family
            .as_ref()
            .filter(|family| family.relation != Relation::Sibling);
        Self {
            head: family.map_or(pid, |family| family.pid),
            comm: comm.clone(),
            cgroup: cgroup.clone(),
            is_short_lived: family.is_some_and(|family| family.relation == Relation::ShortLived),
        }
    }

    /// Equal for the processes of one name and cgroup that `parent` started.
    pub fn of_siblings(parent: Pid, comm: &Name, cgroup: &Option<Cgroup>) -> Self {
        Self::new(parent, comm, cgroup, &None)
    }

    /// A number that stands for it, and is the same in every run.
    pub fn id(&self) -> u64 {
        foldhash::quality::FixedState::default().hash_one(self)
    }
}
