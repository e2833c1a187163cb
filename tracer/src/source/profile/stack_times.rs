//! Adds up time by site and stack, the unsampled time included.

use foldhash::HashMap;
use tracer_common::Window;
use tracer_common::stacks::OffCpuSpan;

use crate::model::{Field, Name, Spans, Tid};
use crate::stack::StackId;

/// How many pairs of a site and a stack are kept.
const MAX_ENTRIES: usize = 1 << 18;

/// A thread's id and its start in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub Tid, pub u64);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Waker {
    pub who: Name,
    pub stack: StackId,
    pub is_interrupt: bool,
}

/// A sample, with its stack walked.
#[derive(Clone)]
pub struct Sampled {
    pub thread: ThreadKey,
    pub comm: Name,
    pub state: Field,
    pub weight: u64,
    pub is_kernel_thread: bool,
    pub futex: Option<u64>,
    pub stack: StackId,
    pub waker: Option<Waker>,
}

/// One stack of one site, in one state.
pub struct Entry {
    pub sampled: Sampled,
    pub spans: Spans,
    pub samples: u64,
    pub is_estimate: bool,
    /// The time that its samples stand for, besides their own.
    claim: u128,
}

/// A site's sleeps or its time on the CPU, and its run-queue waits.
type Entries = [HashMap<(StackId, Option<Waker>), Entry>; 2];

pub struct StackTimes {
    pub window: Window,
    pub shortest_ns: u64,
    sites: HashMap<u64, Entries>,
    entries: usize,
    /// Samples that there was no room for.
    pub dropped: u64,
    /// The sleeps that outlasted the window, each with its start.
    open: Vec<(Sampled, u64)>,
}

impl StackTimes {
    pub fn new(window: Window, shortest_ns: u64) -> Self {
        Self {
            window,
            shortest_ns,
            sites: HashMap::default(),
            entries: 0,
            dropped: 0,
            open: Vec::new(),
        }
    }

    /// Books a sampled span off the CPU. `back_ns` is past the window if it has not ended.
    pub fn add(&mut self, sampled: &Sampled, off_cpu: &OffCpuSpan, back_ns: u64) {
        let Window { start_ns, end_ns } = self.window;
        let woke_ns = if off_cpu.woke_ns == 0 {
            back_ns
        } else {
            off_cpu.woke_ns
        };
        if off_cpu.left_ns < end_ns && woke_ns >= end_ns {
            self.open.push((sampled.clone(), off_cpu.left_ns));
        }
        let parts = [
            (sampled.state, off_cpu.left_ns, woke_ns),
            (Field::Runqueue, woke_ns, back_ns),
        ];
        for (state, from_ns, to_ns) in parts {
            let age_ns = to_ns.min(end_ns).saturating_sub(from_ns);
            let ns = to_ns.min(end_ns).saturating_sub(from_ns.max(start_ns));
            if ns == 0 || age_ns <= self.shortest_ns {
                continue;
            }
            let Some(entry) = self.entry(off_cpu.site, sampled, state) else {
                continue;
            };
            if age_ns > entry.spans.longest_ns {
                entry.is_estimate = from_ns < start_ns;
            }
            entry.spans.add(Spans {
                ns,
                count: 1,
                longest_ns: age_ns,
            });
            entry.claim += u128::from(ns) * u128::from(sampled.weight - 1);
        }
    }

    /// Books a tick of the timer. Its time is known only at the end, so each counts as a nanosecond.
    pub fn add_running(&mut self, site: u64, sampled: &Sampled) {
        if let Some(entry) = self.entry(site, sampled, Field::Run) {
            entry.spans.add(Spans {
                ns: 1,
                count: 1,
                longest_ns: 0,
            });
        }
    }

    /// Counts one more sample of a stack.
    fn entry(&mut self, site: u64, sampled: &Sampled, state: Field) -> Option<&mut Entry> {
        let waker = sampled.waker.clone().filter(|_| state != Field::Runqueue);
        let (part, key) = (
            usize::from(state == Field::Runqueue),
            (sampled.stack, waker.clone()),
        );
        if !self
            .sites
            .get(&site)
            .is_some_and(|entries| entries[part].contains_key(&key))
        {
            if self.entries == MAX_ENTRIES {
                self.dropped += 1;
                return None;
            }
            self.entries += 1;
        }
        let entry = self.sites.entry(site).or_default()[part]
            .entry(key)
            .or_insert_with(|| Entry {
                sampled: Sampled {
                    state,
                    waker,
                    ..sampled.clone()
                },
                spans: Spans::default(),
                samples: 0,
                is_estimate: false,
                claim: 0,
            });
        entry.samples += 1;
        Some(entry)
    }

    /// Shares a site's unsampled time among its stacks.
    pub fn spread(&mut self, site: u64, rest: [Spans; 2]) {
        for (entries, rest) in self.sites.get_mut(&site).into_iter().flatten().zip(rest) {
            let has_claims = entries.values().any(|entry| entry.claim > 0);
            let claim = |entry: &Entry| {
                if has_claims {
                    entry.claim
                } else {
                    entry.spans.ns.into()
                }
            };
            let (mut claims, mut rest) = (entries.values().map(claim).sum::<u128>(), rest);
            for entry in entries.values_mut().filter(|entry| claim(entry) > 0) {
                let own = claim(entry);
                let take = |left: &mut u64| {
                    let part = (*left as f64 * (own as f64 / claims as f64)) as u64;
                    *left -= part.min(*left);
                    part
                };
                let (ns, count) = (take(&mut rest.ns), take(&mut rest.count));
                entry.spans.add(Spans {
                    ns,
                    count,
                    longest_ns: rest.longest_ns.min(ns),
                });
                claims -= own;
            }
        }
    }

    /// Every stack of every site, and the sleeps that outlasted the window, each with its start.
    pub fn into_parts(self) -> (impl Iterator<Item = Entry>, Vec<(Sampled, u64)>) {
        (
            self.sites
                .into_values()
                .flatten()
                .flat_map(HashMap::into_values),
            self.open,
        )
    }
}
