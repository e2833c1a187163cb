//! What each service's clients saw in a stretch, and what its processes did meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::{Field, Interval, Listener, Name, ProcessGroup, Requests};

/// A stretch keeps this many services, and for each this many of the addresses that it called: those that took most time.
const MAX_SERVICES: usize = 64;
const MAX_CALLED: usize = 4;

#[derive(Clone, Debug, Default)]
pub struct Served {
    pub group: ProcessGroup,
    pub address: Name,
    pub requests: Requests,
    pub run_ns: u64,
    pub stopped_ns: u64,
    /// By address. They have no buckets.
    pub calls: BTreeMap<Name, Requests>,
    /// Whether the recording was made with `--slow`, and whether that took some requests for long polls.
    pub has_episodes: bool,
    pub has_long_polls: bool,
}

impl Served {
    /// Adds the same service, in a later stretch.
    pub fn extend(&mut self, later: &Self) {
        self.requests.forget_open();
        self.calls.values_mut().for_each(Requests::forget_open);
        self.add(later);
    }

    fn add(&mut self, other: &Self) {
        let count = self.group.count.max(other.group.count);
        self.group.include(&other.group);
        self.group.count = count.max(Some(self.group.pids.len() as u64));
        self.requests.add(&other.requests);
        self.run_ns = self.run_ns.saturating_add(other.run_ns);
        self.stopped_ns = self.stopped_ns.saturating_add(other.stopped_ns);
        (other.calls.iter()).for_each(|(address, calls)| self.add_calls(address, calls));
        self.has_episodes |= other.has_episodes;
        self.has_long_polls |= other.has_long_polls;
    }

    fn add_calls(&mut self, address: &Name, calls: &Requests) {
        let sum = self.calls.entry(address.clone()).or_default();
        sum.add(calls);
        sum.latency = Default::default();
        keep_largest(&mut self.calls, MAX_CALLED, Requests::waited_ns);
    }
}

fn keep_largest<K: Ord, V>(all: &mut BTreeMap<K, V>, most: usize, size: impl Fn(&V) -> u64) {
    if all.len() > most {
        let mut sorted = Vec::from_iter(std::mem::take(all));
        sorted.sort_by_key(|it| Reverse(size(&it.1)));
        all.extend(sorted.into_iter().take(most));
    }
}

pub fn keep_busiest(all: &mut BTreeMap<Listener, Served>) {
    keep_largest(all, MAX_SERVICES, |it| it.requests.waited_ns());
}

pub fn of(interval: &Interval) -> BTreeMap<Listener, Served> {
    let (services, mut all) = (
        interval.services.as_deref().unwrap_or_default(),
        BTreeMap::new(),
    );
    if services.is_empty() {
        return all;
    }
    let mut servers = HashMap::from_iter(services.iter().map(|it| {
        let group = ProcessGroup::of_pids(it.comm.clone(), it.cgroup.clone(), vec![it.pid]);
        (
            it.pid,
            Served {
                group,
                has_episodes: interval.slow.is_some(),
                ..Served::default()
            },
        )
    }));
    for row in &interval.processes {
        if let Some(server) = servers.get_mut(&row.key.pid) {
            server.group.family.clone_from(&row.family);
            [server.run_ns, server.stopped_ns] =
                [Field::Run, Field::Stopped].map(|it| row.figures.or_zero(it));
        }
    }
    for call in interval.calls.iter().flatten() {
        (servers.get_mut(&call.pid).into_iter())
            .for_each(|it| it.add_calls(&call.address, &call.requests));
    }
    let episodes = interval.slow.iter().flat_map(|slow| &slow.episodes);
    for pid in episodes
        .filter(|it| it.is_request && it.is_background)
        .flat_map(|it| &it.group.processes.pids)
    {
        (servers.get_mut(pid).into_iter()).for_each(|it| it.has_long_polls = true);
    }
    for service in services {
        let own = Served {
            address: service.address.clone(),
            requests: service.requests.clone(),
            ..servers[&service.pid].clone()
        };
        all.entry(service.listener())
            .and_modify(|sum: &mut Served| sum.add(&own))
            .or_insert(own);
    }
    keep_busiest(&mut all);
    all
}
