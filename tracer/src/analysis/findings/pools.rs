//! Makes one party of siblings that behave alike throughout a recording, as a service's workers do.

use std::collections::BTreeMap;

use super::stretch::{Id, Stretch, Times};
use crate::analysis::party::{LEAST_SIBLINGS, LIKENESS};
use crate::model::{Kin, Pid, Tie};

struct Record {
    head: Option<Pid>,
    first_place: usize,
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
            for (holder, (party, ns)) in holders.iter().flatten() {
                load.credit(pools.get(holder).unwrap_or(holder), party, *ns);
            }
            let pool = stretch.loads.entry(pools.get(&id).unwrap_or(&id).clone());
            pool.and_modify(|sum| sum.add(&load)).or_insert(load);
        }
    }
}

/// For each member of a pool, the member whose id the pool takes.
fn pools(stretches: &[Stretch]) -> BTreeMap<Id, Id> {
    let mut records: BTreeMap<&Id, Record> = BTreeMap::new();
    for (place, stretch) in stretches.iter().enumerate() {
        for (id, load) in &stretch.loads {
            let record = records.entry(id).or_insert(Record {
                head: None,
                first_place: place,
                times: Times::default(),
            });
            let family = load
                .party
                .family
                .as_ref()
                .filter(|family| family.tie == Tie::Sibling);
            record.head = record.head.or(family.map(|family| family.pid));
            record.times.add(&load.times);
        }
    }
    let mut siblings: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (&id, record) in &records {
        if let Some(head) = record.head {
            let kin = Kin {
                head,
                ..id.kin.clone()
            };
            let kind = (kin, id.is_selected, record.times.is_batch());
            siblings.entry(kind).or_default().push((id, record));
        }
    }
    let mut pools = BTreeMap::new();
    for mut members in siblings.into_values() {
        members.sort_by_key(|(_, record)| record.first_place);
        let mut rest = &members[..];
        while let Some((_, first)) = rest.first() {
            // They began to work together, and did about as much.
            let together;
            (together, rest) =
                rest.split_at(rest.partition_point(|m| m.1.first_place <= first.first_place + 1));
            let most_ns = together
                .iter()
                .map(|m| m.1.times.active_ns())
                .max()
                .unwrap_or(0);
            let alike = together
                .iter()
                .filter(|m| m.1.times.active_ns() >= most_ns / LIKENESS);
            let alike: Vec<_> = alike.map(|member| member.0).collect();
            if alike.len() >= LEAST_SIBLINGS {
                pools.extend(alike.iter().map(|&id| (id.clone(), alike[0].clone())));
            }
        }
    }
    pools
}
