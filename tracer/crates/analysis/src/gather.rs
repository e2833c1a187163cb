//! Sums the processes that belong together into process groups, for findings, tables and the page alike.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::model::{FamilyKey, Name, ProcessGroup, Relation};
use crate::thresholds::findings::{BATCH_WORK_NS, LEAST_SIBLINGS, LIKENESS};

/// Whether threads work so long between sleeps that they are computing, and not answering anyone.
pub fn is_batch(working_ns: u64, sleeps: u64) -> bool {
    working_ns / sleeps.saturating_add(1) >= BATCH_WORK_NS
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    pub is_batch: bool,
    /// Whether it is the very process group whose waiting is being explained.
    pub is_own: bool,
}

/// What is summed when process groups are gathered.
pub trait Part {
    fn group(&mut self) -> &mut ProcessGroup;
    fn size(&self) -> u64;
    /// Adds all but the process group.
    fn add(&mut self, other: Self);
    /// Parts that differ in this play different roles, so they stay apart even within a family.
    fn role(&self) -> Role {
        Role::default()
    }
}

impl Part for (ProcessGroup, u64) {
    fn group(&mut self) -> &mut ProcessGroup {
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
        let key = match (&group.family, group.family_key()) {
            (Some(family), key) if family.relation == Relation::Sibling => (
                FamilyKey::of_siblings(family.pid, &key.comm, &key.cgroup),
                (role, true),
            ),
            // What one script starts is one process group, whatever the programs.
            (_, key) if key.is_short_lived => (
                FamilyKey {
                    comm: Name::default(),
                    ..key
                },
                Default::default(),
            ),
            (_, key) => (key, (role, false)),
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
    let kind = |group: &ProcessGroup| Some((group.family.as_ref()?.pid, group.comm.clone()));
    let mut counts: HashMap<_, u64> = HashMap::default();
    for group in parts
        .iter_mut()
        .map(T::group)
        .filter(|group| group.relation() == Some(Relation::ShortLived))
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
            .filter(|family| is_common && family.relation == Relation::Sibling)
        {
            family.relation = Relation::ShortLived;
        }
    }
}

/// How many of some siblings, which come largest first, are alike enough to be one pool. It may be none.
pub fn pool_size<T>(siblings: &[T], size: impl Fn(&T) -> u64) -> usize {
    let least = siblings.first().map_or(0, &size) / LIKENESS;
    match siblings.partition_point(|sibling| size(sibling) >= least) {
        count @ LEAST_SIBLINGS.. => count,
        _ => 0,
    }
}

/// `family` has its largest first.
fn join<T: Part>(mut family: Vec<T>) -> Vec<T> {
    let mut count = family.len();
    if family[0].group().relation() == Some(Relation::Sibling) {
        count = pool_size(&family, T::size);
    }
    let apart = family.split_off(count);
    let sum = family.into_iter().reduce(|mut sum, mut part| {
        sum.group().include(part.group());
        sum.add(part);
        sum
    });
    sum.into_iter().chain(apart).collect()
}
