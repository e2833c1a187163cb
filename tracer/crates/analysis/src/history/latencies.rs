//! One host's services over time.

use std::collections::BTreeMap;

use super::cells::{Cells, Place, Summable};
use crate::model::{Listener, Name, ProcessGroup, Requests, Service};

/// Past this many, the one that has taken least of its clients' time makes room.
const MAX_SERVICES: usize = 64;

impl Summable for Requests {
    fn add(&mut self, other: &Self) {
        Self::add(self, other);
    }
}

pub struct Latency {
    pub address: Name,
    pub group: ProcessGroup,
    pub cells: Cells<Requests>,
    waited_ns: u64,
}

#[derive(Default)]
pub struct Latencies(pub BTreeMap<Listener, Latency>);

impl Latencies {
    pub fn add(&mut self, services: &[Service], place: Place) {
        for service in services {
            let group = ProcessGroup::of_pids(
                service.comm.clone(),
                service.cgroup.clone(),
                vec![service.pid],
            );
            let own = self.0.entry(service.listener()).or_insert_with(|| Latency {
                address: service.address.clone(),
                group: group.clone(),
                cells: Cells::default(),
                waited_ns: 0,
            });
            own.group.include(&group);
            own.cells.at(place).add(&service.requests);
            own.waited_ns = own.waited_ns.saturating_add(service.requests.waited_ns());
            if self.0.len() > MAX_SERVICES
                && let Some(least) = self
                    .0
                    .iter()
                    .min_by_key(|it| it.1.waited_ns)
                    .map(|it| it.0.clone())
            {
                self.0.remove(&least);
            }
        }
    }
}
