//! Names the sampled stacks, and makes each thread's add up to its times in the ledger.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::stack_times::{Entry, Sampled, StackTimes, ThreadKey};
use crate::model::{Field, Interval, Name, Profile, Sleeper, Spans, Stack, Thread, no_stack};
use crate::stack::{Frames, Namer};

/// One thread's stacks in one state, by their frames and their waker's.
type Stacks = HashMap<[Vec<Name>; 2], Stack>;

/// Only the ledger's threads are kept.
pub fn assemble(stack_times: StackTimes, ledger: Interval, namer: &Namer) -> Profile {
    let (window, shortest_ns) = (stack_times.window, stack_times.shortest_ns);
    let (entries, open) = stack_times.into_parts();
    let key = |thread: &Thread| ThreadKey(thread.tid, thread.start_us);
    let threads: HashMap<_, _> = ledger
        .threads
        .iter()
        .map(|thread| (key(thread), thread))
        .collect();
    let mut names = Names {
        namer,
        known: HashMap::new(),
    };

    let mut found: HashMap<(ThreadKey, usize), Stacks> = HashMap::new();
    for entry in entries {
        if let Some(thread) = threads.get(&entry.sampled.thread) {
            let stacks = found
                .entry((key(thread), entry.sampled.state as usize))
                .or_default();
            add(stacks, entry, thread, ledger.length_ns, &mut names);
        }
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
            // With a shortest span, most of what is missing was left out on purpose.
            own.extend((shortest_ns == 0).then(|| stackless(thread, state, missing_ns)));
            stacks.extend(own.into_iter().filter(|stack| stack.spans.ns > 0));
        }
    }

    let sleeper = |(sampled, left_ns): (Sampled, u64)| {
        Some(Sleeper {
            pid: threads.get(&sampled.thread)?.process.pid,
            tid: sampled.thread.0,
            comm: sampled.comm,
            state: sampled.state,
            age_ns: window.end_ns - left_ns,
            is_estimate: left_ns < window.start_ns,
            futex: sampled.futex,
            frames: names.of(&sampled.frames, false),
        })
    };
    let mut sleepers: Vec<_> = open.into_iter().filter_map(sleeper).collect();
    sleepers.retain(|sleeper| sleeper.age_ns > shortest_ns);
    sleepers.sort_by_key(|sleeper| (Reverse(sleeper.age_ns), sleeper.tid));
    Profile {
        length_ns: ledger.length_ns,
        stacks,
        sleepers,
        health: ledger.health,
    }
}

struct Names<'a> {
    namer: &'a Namer,
    known: HashMap<(Frames, bool), Vec<Name>>,
}

impl Names<'_> {
    fn of(&mut self, frames: &Frames, is_interrupt: bool) -> Vec<Name> {
        let namer = self.namer;
        let name = || match frames.split_last() {
            None => no_stack("the thread has none of the kind asked for"),
            // The last is the waker's name, which stays when the frames under an interrupt go.
            Some((who, frames)) if is_interrupt => [
                namer.names(std::slice::from_ref(who), false),
                namer.names(frames, true),
            ]
            .concat(),
            Some(_) => namer.names(frames, false),
        };
        self.known
            .entry((frames.clone(), is_interrupt))
            .or_insert_with(name)
            .clone()
    }
}

fn add(stacks: &mut Stacks, entry: Entry, thread: &Thread, length_ns: u64, names: &mut Names) {
    let Entry {
        sampled,
        spans,
        is_estimate,
        ..
    } = entry;
    let waker = sampled
        .waker
        .map(|waker| names.of(&waker.frames, waker.is_interrupt));
    let (frames, waker) = (names.of(&sampled.frames, false), waker.unwrap_or_default());
    let stack = stacks
        .entry([frames.clone(), waker.clone()])
        .or_insert_with(|| Stack {
            comm: sampled.comm,
            waker,
            is_idle: sampled.state == Field::Sleep
                && (sampled.is_kernel_thread || spans.ns == length_ns),
            ..stack_of(thread, sampled.state, frames)
        });
    if spans.longest_ns > stack.spans.longest_ns {
        stack.is_estimate = is_estimate;
    }
    stack.spans.add(spans);
}

fn stackless(thread: &Thread, state: Field, ns: u64) -> Stack {
    let frames = no_stack(match state {
        Field::Unknown => "the kernel missed an event",
        Field::Runqueue => "new thread, or no sample",
        _ => "no sample",
    });
    let spans = Spans {
        ns,
        ..Spans::default()
    };
    Stack {
        spans,
        ..stack_of(thread, state, frames)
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
