//! Adds up time by site and stack, the unsampled time included.

use foldhash::HashMap;
use tracer_common::Window;
use tracer_common::stacks::{BRIEF_NS, OffCpuSpan};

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

impl Entry {
    fn new(sampled: Sampled) -> Self {
        Self {
            sampled,
            spans: Spans::default(),
            samples: 0,
            is_estimate: false,
            claim: 0,
        }
    }
}

/// Spans that may stand for each other: those of one site and part, and of a like length.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Class {
    site: u64,
    /// Or else it is the sleep before that wait, or time on the CPU.
    is_runqueue: bool,
    /// 0 for a brief span, and one more for each factor of four.
    length: u32,
}

impl Class {
    fn new(site: u64, is_runqueue: bool, ns: u64) -> Self {
        let length = (ns / BRIEF_NS).checked_ilog(4).map_or(0, |log| log + 1);
        Self {
            site,
            is_runqueue,
            length,
        }
    }
}

#[derive(Default)]
struct Members {
    entries: HashMap<(StackId, Option<Waker>), Entry>,
    unsampled: Spans,
}

pub struct StackTimes {
    pub window: Window,
    pub shortest_ns: u64,
    classes: HashMap<Class, Members>,
    /// A sample of each site, which tells its thread and its state.
    owners: HashMap<u64, Sampled>,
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
            classes: HashMap::default(),
            owners: HashMap::default(),
            entries: 0,
            dropped: 0,
            open: Vec::new(),
        }
    }

    /// Books a span off the CPU, and its sample if it has one. `back_ns` is past the window if it has not ended.
    pub fn add(&mut self, sampled: Option<&Sampled>, off_cpu: &OffCpuSpan, back_ns: u64) {
        let Window { start_ns, end_ns } = self.window;
        let woke_ns = if off_cpu.woke_ns == 0 {
            back_ns
        } else {
            off_cpu.woke_ns
        };
        let sampled = sampled.map(|sampled| self.as_it_left(off_cpu.site, sampled));
        if off_cpu.left_ns < end_ns && woke_ns >= end_ns {
            self.open.extend(sampled.clone().zip(Some(off_cpu.left_ns)));
        }
        let whole_ns = back_ns.min(end_ns).saturating_sub(off_cpu.left_ns);
        let parts = [(false, off_cpu.left_ns, woke_ns), (true, woke_ns, back_ns)];
        for (is_runqueue, from_ns, to_ns) in parts {
            let age_ns = to_ns.min(end_ns).saturating_sub(from_ns);
            let ns = to_ns.min(end_ns).saturating_sub(from_ns.max(start_ns));
            if ns == 0 || age_ns <= self.shortest_ns {
                continue;
            }
            let class = Class::new(off_cpu.site, is_runqueue, whole_ns);
            let span = Spans {
                ns,
                count: 1,
                longest_ns: age_ns,
            };
            let Some(sampled) = &sampled else {
                self.add_unsampled(class, span);
                continue;
            };
            let Some(entry) = self.entry(class, sampled) else {
                continue;
            };
            if age_ns > entry.spans.longest_ns {
                entry.is_estimate = from_ns < start_ns;
            }
            entry.spans.add(span);
            entry.claim += u128::from(ns) * u128::from(sampled.weight - 1);
        }
    }

    /// A late sample may find its thread awake. The site's first tells the state in which it left.
    fn as_it_left(&mut self, site: u64, sampled: &Sampled) -> Sampled {
        if self.owners.len() < MAX_ENTRIES {
            self.owners.entry(site).or_insert_with(|| sampled.clone());
        }
        Sampled {
            state: self.owners.get(&site).unwrap_or(sampled).state,
            ..sampled.clone()
        }
    }

    /// Books the kernel's sums of a site's brief and unsampled sleeps, and run-queue waits.
    pub fn add_brief(&mut self, site: u64, [sleeps, waits]: [Spans; 2]) {
        self.add_unsampled(Class::new(site, false, 0), sleeps);
        self.add_unsampled(Class::new(site, true, 0), waits);
    }

    fn add_unsampled(&mut self, class: Class, spans: Spans) {
        if spans.ns > 0 && self.owners.contains_key(&class.site) {
            self.classes.entry(class).or_default().unsampled.add(spans);
        }
    }

    /// Books a tick of the timer. Its time is known only at the end, so each counts as a nanosecond.
    pub fn add_running(&mut self, site: u64, sampled: &Sampled) {
        if let Some(entry) = self.entry(Class::new(site, false, 0), sampled) {
            entry.spans.add(Spans {
                ns: 1,
                count: 1,
                longest_ns: 0,
            });
        }
    }

    /// Counts one more sample of a stack.
    fn entry(&mut self, class: Class, sampled: &Sampled) -> Option<&mut Entry> {
        let sampled = sampled.part(class);
        let key = (sampled.stack, sampled.waker.clone());
        let members = self.classes.get(&class);
        if !members.is_some_and(|members| members.entries.contains_key(&key)) {
            if self.entries == MAX_ENTRIES {
                self.dropped += 1;
                return None;
            }
            self.entries += 1;
        }
        let entries = &mut self.classes.entry(class).or_default().entries;
        let entry = entries.entry(key).or_insert_with(|| Entry::new(sampled));
        entry.samples += 1;
        Some(entry)
    }

    /// Every stack of every site, and the sleeps that outlasted the window, each with its start.
    /// Time that no sample can stand for is an entry with no samples.
    pub fn into_parts(self) -> (impl Iterator<Item = Entry>, Vec<(Sampled, u64)>) {
        let owners = self.owners;
        let entries = self.classes.into_iter().flat_map(move |(class, members)| {
            let mut entries: Vec<_> = members.entries.into_values().collect();
            if entries.is_empty() {
                entries.push(Entry {
                    spans: members.unsampled,
                    ..Entry::new(Sampled {
                        waker: None,
                        ..owners[&class.site].part(class)
                    })
                });
            } else {
                spread(&mut entries, members.unsampled);
            }
            entries
        });
        (entries, self.open)
    }
}

impl Sampled {
    /// The sample as that of the sleep, or of the wait for a CPU after it.
    fn part(&self, class: Class) -> Self {
        match class.is_runqueue {
            true => Self {
                state: Field::Runqueue,
                waker: None,
                ..self.clone()
            },
            false => self.clone(),
        }
    }
}

/// Shares a class's unsampled time among its stacks. Each keeps the longest span that was seen under it.
fn spread(entries: &mut [Entry], mut rest: Spans) {
    let has_claims = entries.iter().any(|entry| entry.claim > 0);
    let claim = |entry: &Entry| {
        if has_claims {
            entry.claim
        } else {
            entry.spans.ns.into()
        }
    };
    let mut claims: u128 = entries.iter().map(claim).sum();
    for entry in entries.iter_mut().filter(|entry| claim(entry) > 0) {
        let own = claim(entry);
        let take = |left: &mut u64| {
            let part = (*left as f64 * (own as f64 / claims as f64)) as u64;
            *left -= part.min(*left);
            part
        };
        entry.spans.ns += take(&mut rest.ns);
        entry.spans.count += take(&mut rest.count);
        claims -= own;
    }
}
