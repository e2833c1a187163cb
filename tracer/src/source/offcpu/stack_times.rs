//! Adds up time by site and stack, the unsampled time included.

use std::collections::HashMap;

use tracer_common::Window;
use tracer_common::stacks::OffCpuSpan;

use crate::model::{Field, Name, Spans, Tid};
use crate::stack::Frames;

/// A thread's id and its start in microseconds.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ThreadKey(pub Tid, pub u64);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Waker {
    pub frames: Frames,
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
    pub frames: Frames,
    pub waker: Option<Waker>,
}

/// One stack of one site, in one state.
pub struct Entry {
    pub sampled: Sampled,
    pub spans: Spans,
    pub is_estimate: bool,
    /// The time that its samples stand for, besides their own.
    claim: u128,
}

/// A site's sleeps, and its run-queue waits.
type Entries = [HashMap<(Frames, Option<Waker>), Entry>; 2];

pub struct StackTimes {
    pub window: Window,
    pub shortest_ns: u64,
    sites: HashMap<u64, Entries>,
    /// The sleeps that outlasted the window, each with its start.
    open: Vec<(Sampled, u64)>,
}

impl StackTimes {
    pub fn new(window: Window, shortest_ns: u64) -> Self {
        Self {
            window,
            shortest_ns,
            sites: HashMap::new(),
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
        for (entries, (state, from_ns, to_ns)) in self
            .sites
            .entry(off_cpu.site)
            .or_default()
            .iter_mut()
            .zip(parts)
        {
            let age_ns = to_ns.min(end_ns).saturating_sub(from_ns);
            let ns = to_ns.min(end_ns).saturating_sub(from_ns.max(start_ns));
            if ns == 0 || age_ns <= self.shortest_ns {
                continue;
            }
            let waker = sampled.waker.clone().filter(|_| state != Field::Runqueue);
            let entry = entries
                .entry((sampled.frames.clone(), waker.clone()))
                .or_insert_with(|| Entry {
                    sampled: Sampled {
                        state,
                        waker,
                        ..sampled.clone()
                    },
                    spans: Spans::default(),
                    is_estimate: false,
                    claim: 0,
                });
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
