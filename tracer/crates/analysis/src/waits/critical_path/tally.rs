//! Time by key, in bounded memory.

use std::cmp::Reverse;
use std::hash::Hash;
use std::rc::Rc;

use foldhash::HashMap;

use crate::model::event::Who;
use crate::model::{Pid, ProcessGroup, Threads, Tid};

/// At this many keys the lesser half go, and count only toward the whole.
const MAX_KEYS: usize = 1024;

#[derive(Clone, Debug)]
pub struct Tally<K, V = ()> {
    parts: Vec<(K, u64, V)>,
    places: HashMap<K, usize>,
    /// The place of the last key, which is most often the next one too.
    last: usize,
    pub ns: u64,
}

impl<K, V> Default for Tally<K, V> {
    fn default() -> Self {
        Self {
            parts: Vec::new(),
            places: HashMap::default(),
            last: 0,
            ns: 0,
        }
    }
}

impl<K: Copy + Hash + Ord, V: Clone> Tally<K, V> {
    /// Returns the key's value.
    #[inline]
    pub fn add(&mut self, key: K, ns: u64, value: impl FnOnce() -> V) -> &mut V {
        self.ns += ns;
        if self.parts.get(self.last).is_none_or(|part| part.0 != key) {
            self.last = self.place(key, value);
        }
        let part = &mut self.parts[self.last];
        part.1 += ns;
        &mut part.2
    }

    fn place(&mut self, key: K, value: impl FnOnce() -> V) -> usize {
        if let Some(&place) = self.places.get(&key) {
            return place;
        }
        if self.parts.len() == MAX_KEYS {
            self.parts.sort_by_key(|part| Reverse(part.1));
            self.parts.truncate(MAX_KEYS / 2);
            self.places = (self.parts.iter().map(|part| part.0)).zip(0..).collect();
        }
        self.places.insert(key, self.parts.len());
        self.parts.push((key, 0, value()));
        self.parts.len() - 1
    }

    /// `join` adds a value to the one that its key has here.
    pub fn merge(&mut self, other: &Self, mut join: impl FnMut(&mut V, &V)) {
        let whole_ns = self.ns + other.ns;
        for (key, ns, value) in &other.parts {
            let is_known = self.places.contains_key(key);
            let own = self.add(*key, *ns, || value.clone());
            if is_known {
                join(own, value);
            }
        }
        self.ns = whole_ns;
    }

    /// The most time first.
    pub fn ranked(&self) -> Vec<(K, u64, &V)> {
        let parts = self.parts.iter().map(|(key, ns, value)| (*key, *ns, value));
        let mut parts: Vec<_> = parts.collect();
        parts.sort_by_key(|&(key, ns, _)| (Reverse(ns), key));
        parts
    }
}

/// Time by thread.
pub type Members = Tally<(Pid, Tid), Rc<Who>>;

impl Members {
    pub fn of(who: &Rc<Who>) -> Self {
        let mut members = Self::default();
        members.credit(who, 1);
        members
    }

    #[inline]
    pub fn credit(&mut self, who: &Rc<Who>, ns: u64) {
        let known = self.add((who.pid, who.tid), ns, || who.clone());
        if !Rc::ptr_eq(known, who) {
            *known = who.clone();
        }
    }

    pub fn join(&mut self, other: &Self) {
        self.merge(other, |_, _| {});
    }

    pub fn without(&self, others: &Self) -> Self {
        let mut rest = Self::default();
        let parts = self.parts.iter();
        for (_, ns, who) in parts
            .clone()
            .filter(|part| !others.places.contains_key(&part.0))
        {
            rest.credit(who, *ns);
        }
        // The time of the keys that were dropped stays.
        rest.ns += self.ns - parts.map(|part| part.1).sum::<u64>();
        rest
    }

    /// Each process's threads, the most time first.
    pub fn by_process(&self) -> Vec<Self> {
        let mut processes: Tally<Pid, Self> = Tally::default();
        for ((pid, _), ns, who) in self.ranked() {
            processes.add(pid, ns, Self::default).credit(who, ns);
        }
        let ranked = processes.ranked().into_iter();
        ranked.map(|(_, _, threads)| threads.clone()).collect()
    }

    pub fn group(&self, family: u64) -> Threads {
        let threads = self.ranked();
        let Some(&(_, _, first)) = threads.first().filter(|first| first.2.tid.0 != 0) else {
            return Threads {
                comm: "[unknown]".into(),
                processes: ProcessGroup::of_pids("[unknown]".into(), None, Vec::new()),
                ..Threads::default()
            };
        };
        let processes = self.by_process();
        let share_a_name = threads.iter().all(|thread| thread.2.comm == first.comm);
        let pids = processes.iter().map(|threads| threads.ranked()[0].0.0);
        Threads {
            host: None,
            processes: ProcessGroup::of_pids(
                first.process_comm.clone(),
                first.cgroup.clone(),
                pids.collect(),
            ),
            tid: (threads.len() == 1).then_some(first.tid),
            threads: threads.len(),
            comm: if share_a_name {
                &first.comm
            } else {
                &first.process_comm
            }
            .clone(),

            shortage: first.shortage.clone(),
            family,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_key_that_comes_late_is_kept_among_very_many_small_ones() {
        let mut tally = Tally::<u32>::default();
        for key in 1..20_000 {
            tally.add(key, 10, || ());
            tally.add(0, u64::from(key > 10_000), || ());
        }
        let (key, ns, ()) = tally.ranked()[0];
        assert!(key == 0 && ns > 9_000, "{key} {ns}");
        assert_eq!(tally.ns, 199_990 + 9_999);
    }
}
