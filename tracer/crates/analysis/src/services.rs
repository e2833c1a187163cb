//! Sums services over intervals, and over the processes that share a listening address.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::mem;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::model::{Listener, Pid, Service};

/// Past this many entries a sum keeps one for each listener, since a server may fork for each connection.
const MAX_ENTRIES: usize = 10_000;

/// One entry for each listener, under the process that answered most. Those that took most of their clients' time come first.
pub fn by_listener(services: &[Service]) -> Vec<Service> {
    let mut busiest_first: Vec<_> = services.iter().collect();
    busiest_first.sort_by_key(|service| (Reverse(service.requests.exchanges()), service.pid));
    let mut sums: BTreeMap<Listener, Service> = BTreeMap::new();
    for service in busiest_first {
        sums.entry(service.listener())
            .and_modify(|sum| sum.add_worker(service))
            .or_insert_with(|| service.clone());
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by_key(|sum| Reverse((sum.requests.waited_ns(), sum.requests.exchanges())));
    sums
}

/// What an accumulator knows of the services, or the calls, in its total.
#[derive(Default)]
pub(super) struct ServiceSums {
    /// Where each entry is. While it is empty, it and `open` have yet to be worked out.
    places: HashMap<(Listener, Pid), usize>,
    /// The entries that have unanswered requests.
    open: Vec<usize>,
    /// How many entries were left when they were last summed by listener.
    listeners: usize,
    /// The length of the intervals that had services, and the end of the last of them.
    pub watched_ns: u64,
    end: Option<Timestamp>,
}

impl ServiceSums {
    /// Adds the services of an interval that has this end and length. What is open is a gauge, so only the last interval's counts.
    pub fn add(
        &mut self,
        sums: &mut Option<Vec<Service>>,
        services: Option<Vec<Service>>,
        (end, length_ns): (Option<Timestamp>, u64),
        is_earlier: bool,
    ) {
        let Some(services) = services else {
            return;
        };
        self.watched_ns = self.watched_ns.saturating_add(length_ns);
        let Some(sums) = sums else {
            (*sums, self.end) = (Some(services), end);
            return;
        };
        self.index(sums);
        // The intervals that end later may all have been recorded without `--requests`.
        let is_earlier = is_earlier && end < self.end;
        if !is_earlier {
            self.end = end;
            for at in self.open.drain(..) {
                sums[at].requests.forget_open();
            }
        }
        for mut service in services {
            if is_earlier {
                service.requests.forget_open();
            }
            let is_open = service.requests.open > 0;
            let at = match self.places.entry((service.listener(), service.pid)) {
                Entry::Occupied(place) => {
                    let sum = &mut sums[*place.get()];
                    if is_earlier {
                        mem::swap(sum, &mut service);
                    }
                    sum.extend(service);
                    *place.get()
                }
                Entry::Vacant(place) => {
                    sums.push(service);
                    *place.insert(sums.len() - 1)
                }
            };
            self.open.extend(is_open.then_some(at));
        }
        if sums.len() > MAX_ENTRIES.max(2 * self.listeners) {
            *sums = by_listener(sums);
            self.listeners = sums.len();
            self.forget_places();
        }
    }

    pub fn forget_places(&mut self) {
        self.places.clear();
        self.open.clear();
    }

    fn index(&mut self, sums: &[Service]) {
        if !self.places.is_empty() {
            return;
        }
        for (at, sum) in sums.iter().enumerate() {
            self.places.insert((sum.listener(), sum.pid), at);
            self.open.extend((sum.requests.open > 0).then_some(at));
        }
    }
}
