//! With hindsight, makes one process group of siblings that behave alike, as a service's workers do,
//! or that replace one another, as a build's compilers do.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::stretch::{GroupId, Stretch, Times};
use crate::gather::pool_size;
use crate::model::{FamilyKey, Pid, Relation};
use crate::thresholds::findings::{LEAST_REPLACEMENTS, PASSING_STRETCHES};

struct Record {
    head: Option<Pid>,
    first_position: usize,
    last_position: usize,
    is_new: bool,
    times: Times,
}

pub fn merge(stretches: &mut [Stretch]) {
    let pools = pools(stretches);
    if pools.is_empty() {
        return;
    }
    for stretch in stretches {
        for (id, mut load) in std::mem::take(&mut stretch.loads) {
            let holders = load.holders.as_mut().map(std::mem::take);
            for (holder, (group, ns)) in holders.iter().flatten() {
                load.credit(pools.get(holder).unwrap_or(holder), group, *ns);
            }
            let id = pools.get(&id).cloned().unwrap_or(id);
            if let Some(family) = load.group.family.as_mut().filter(|_| id.key.is_short_lived) {
                family.relation = Relation::ShortLived;
            }
            let pool = stretch.loads.entry(id);
            pool.and_modify(|sum| sum.add(&load)).or_insert(load);
        }
    }
}

/// For each member of a pool, the member whose id the pool takes.
fn pools(stretches: &[Stretch]) -> BTreeMap<GroupId, GroupId> {
    let mut records: BTreeMap<&GroupId, Record> = BTreeMap::new();
    for (position, stretch) in stretches.iter().enumerate() {
        for (id, load) in &stretch.loads {
            let record = records.entry(id).or_insert(Record {
                head: None,
                first_position: position,
                last_position: position,
                is_new: load.is_new,
                times: Times::default(),
            });
            let family = load
                .group
                .family
                .as_ref()
                .filter(|family| family.relation == Relation::Sibling);
            record.head = record.head.or(family.map(|family| family.pid));
            record.last_position = position;
            record.times.add(&load.times);
        }
    }
    let mut siblings: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&id, record) in &records {
        if let Some(head) = record.head {
            let key = FamilyKey::of_siblings(head, &id.key.comm, &id.key.cgroup);
            let came_and_went = record.is_new
                && record.times.exits > 0
                && record.last_position < record.first_position + PASSING_STRETCHES;
            let kind = (
                key,
                id.is_selected,
                record.times.is_batch() || came_and_went,
            );
            siblings.entry(kind).or_default().push((id, record));
        }
    }
    let mut pools = BTreeMap::new();
    for ((key, is_selected, is_batch), mut members) in siblings {
        let job = GroupId {
            key: FamilyKey {
                is_short_lived: true,
                ..key
            },
            is_runaway: false,
            is_selected,
        };
        if is_batch && has_turnover(&members, records.get(&job)) {
            let passing =
                members.extract_if(.., |(_, record)| record.is_new || record.times.exits > 0);
            pools.extend(passing.map(|(id, _)| (id.clone(), job.clone())));
        }
        members.sort_by_key(|(_, record)| record.first_position);
        let mut rest = &members[..];
        while let Some((_, first)) = rest.first() {
            // They began to work together, and did about as much.
            let together;
            (together, rest) = rest
                .split_at(rest.partition_point(|m| m.1.first_position <= first.first_position + 1));
            let active_ns = |member: &(&GroupId, &Record)| member.1.times.active_ns();
            let mut alike = together.to_vec();
            alike.sort_by_key(|member| Reverse(active_ns(member)));
            alike.truncate(pool_size(&alike, active_ns));
            if let Some(&(first, _)) = alike.iter().min_by_key(|(id, it)| (it.first_position, *id))
            {
                pools.extend(alike.iter().map(|member| (member.0.clone(), first.clone())));
            }
        }
    }
    pools
}

/// Whether new ones kept starting after the first had ended. `short_lived` are those that ended young.
fn has_turnover(members: &[(&GroupId, &Record)], short_lived: Option<&Record>) -> bool {
    let records = members.iter().map(|member| member.1);
    let ends = records.clone().filter(|record| record.times.exits > 0);
    let replaces = |new: &&Record| {
        new.is_new
            && ends.clone().any(|old| {
                old.first_position < new.first_position
                    && old.last_position.abs_diff(new.first_position) <= 1
            })
    };
    let replacements = records.filter(replaces).take(LEAST_REPLACEMENTS).count();
    let exits = ends.clone().count() as u64 + short_lived.map_or(0, |record| record.times.exits);
    replacements == LEAST_REPLACEMENTS
        || (short_lived.is_some() && exits >= 2 * LEAST_REPLACEMENTS as u64)
}
