//! Adds up time by thread, state and stack, and makes it agree with the ledger.

use std::cmp::Reverse;
use std::collections::HashMap;

use tracer_common::Window;
use tracer_common::stacks::Absence;

use super::frames::{Frames, Namer};
use crate::model::{Field, Interval, Name, Profile, Sleeper, Spans, Stack, Thread, Tid, no_stack};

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
struct Entry {
    sampled: Sampled,
    spans: Spans,
    is_estimate: bool,
    /// The time that its samples stand for, besides their own.
    claim: u128,
}

/// A site's sleeps, and its run-queue waits.
type Entries = [HashMap<(Frames, Option<Waker>), Entry>; 2];

pub struct Tally {
    pub window: Window,
    shortest_ns: u64,
    sites: HashMap<u64, Entries>,
    /// The sleeps that outlasted the window, each with its start.
    open: Vec<(Sampled, u64)>,
}

impl Tally {
    pub fn new(window: Window, shortest_ns: u64) -> Self {
        Self {
            window,
            shortest_ns,
            sites: HashMap::new(),
            open: Vec::new(),
        }
    }

    /// Books a sampled absence. `back_ns` is past the window if it has not ended.
    pub fn add(&mut self, sampled: &Sampled, absence: &Absence, back_ns: u64) {
        let Window { start_ns, end_ns } = self.window;
        let woke_ns = if absence.woke_ns == 0 {
            back_ns
        } else {
            absence.woke_ns
        };
        if absence.left_ns < end_ns && woke_ns >= end_ns {
            self.open.push((sampled.clone(), absence.left_ns));
        }
        let parts = [
            (sampled.state, absence.left_ns, woke_ns),
            (Field::Runqueue, woke_ns, back_ns),
        ];
        for (entries, (state, from_ns, to_ns)) in self
            .sites
            .entry(absence.site)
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

    pub fn into_profile(self, ledger: Interval, namer: &Namer) -> Profile {
        let key = |thread: &Thread| ThreadKey(thread.tid, thread.start_us);
        let by_key: HashMap<_, _> = ledger
            .threads
            .iter()
            .map(|thread| (key(thread), thread))
            .collect();
        let mut names: HashMap<(Frames, bool), Vec<Name>> = HashMap::new();
        let mut name = |frames: &Frames, is_interrupt| {
            let names = names
                .entry((frames.clone(), is_interrupt))
                .or_insert_with(|| match frames.split_last() {
                    None => no_stack("the thread has none of the kind asked for"),
                    // The last is the waker's name, which stays when the frames under an interrupt go.
                    Some((who, frames)) if is_interrupt => [
                        namer.names(std::slice::from_ref(who), false),
                        namer.names(frames, true),
                    ]
                    .concat(),
                    Some(_) => namer.names(frames, false),
                });
            names.clone()
        };

        let mut found: HashMap<(ThreadKey, usize), HashMap<[Vec<Name>; 2], Stack>> = HashMap::new();
        for Entry {
            sampled,
            spans,
            is_estimate,
            ..
        } in self
            .sites
            .into_values()
            .flatten()
            .flat_map(HashMap::into_values)
        {
            let Some(thread) = by_key.get(&sampled.thread) else {
                continue;
            };
            let waker = sampled
                .waker
                .map(|waker| name(&waker.frames, waker.is_interrupt))
                .unwrap_or_default();
            let frames = name(&sampled.frames, false);
            let same = found
                .entry((sampled.thread, sampled.state as usize))
                .or_default();
            let stack = same
                .entry([frames.clone(), waker.clone()])
                .or_insert_with(|| Stack {
                    comm: sampled.comm,
                    waker,
                    is_idle: sampled.state == Field::Sleep
                        && (sampled.is_kernel_thread || spans.ns == ledger.length_ns),
                    ..stack_of(thread, sampled.state, frames)
                });
            if spans.longest_ns > stack.spans.longest_ns {
                stack.is_estimate = is_estimate;
            }
            stack.spans.add(spans);
        }

        let mut stacks = Vec::new();
        for thread in &ledger.threads {
            for state in Field::STATES
                .into_iter()
                .filter(|&state| state != Field::Run)
            {
                let own = found
                    .remove(&(key(thread), state as usize))
                    .unwrap_or_default();
                let mut own: Vec<_> = own.into_values().collect();
                let missing_ns = trim(&mut own, thread.figures.or_zero(state));
                if missing_ns > 0 && self.shortest_ns == 0 {
                    let frames = no_stack(match state {
                        Field::Unknown => "the kernel missed an event",
                        Field::Runqueue => "new thread, or no sample",
                        _ => "no sample",
                    });
                    let spans = Spans {
                        ns: missing_ns,
                        ..Spans::default()
                    };
                    own.push(Stack {
                        spans,
                        ..stack_of(thread, state, frames)
                    });
                }
                stacks.extend(own.into_iter().filter(|stack| stack.spans.ns > 0));
            }
        }

        let sleeper = |(sampled, left_ns): (Sampled, u64)| {
            Some(Sleeper {
                pid: by_key.get(&sampled.thread)?.process.pid,
                tid: sampled.thread.0,
                comm: sampled.comm,
                state: sampled.state,
                age_ns: self.window.end_ns - left_ns,
                is_estimate: left_ns < self.window.start_ns,
                futex: sampled.futex,
                frames: name(&sampled.frames, false),
            })
        };
        let mut sleepers: Vec<_> = self.open.into_iter().filter_map(sleeper).collect();
        sleepers.retain(|sleeper| sleeper.age_ns > self.shortest_ns);
        sleepers.sort_by_key(|sleeper| (Reverse(sleeper.age_ns), sleeper.tid));
        Profile {
            length_ns: ledger.length_ns,
            stacks,
            sleepers,
            health: ledger.health,
        }
    }
}

fn stack_of(thread: &Thread, state: Field, frames: Vec<Name>) -> Stack {
    Stack {
        pid: thread.process.pid,
        tid: thread.tid,
        comm: thread.comm.clone(),
        state,
        spans: Spans::default(),
        is_estimate: false,
        frames,
        waker: Vec::new(),
        is_idle: false,
    }
}

/// Scales stacks down to the ledger's time, or else returns what they lack of it. The kernel's sums
/// by site run on a little past each end of the window.
fn trim(stacks: &mut [Stack], mut ledger_ns: u64) -> u64 {
    let mut sum_ns: u64 = stacks.iter().map(|stack| stack.spans.ns).sum();
    if sum_ns <= ledger_ns {
        return ledger_ns - sum_ns;
    }
    for spans in stacks.iter_mut().map(|stack| &mut stack.spans) {
        let kept_ns =
            (u128::from(spans.ns) * u128::from(ledger_ns) / u128::from(sum_ns.max(1))) as u64;
        (sum_ns, ledger_ns, spans.ns) = (sum_ns - spans.ns, ledger_ns - kept_ns, kept_ns);
    }
    0
}
