//! Finds when each thread was collecting garbage, from the stacks of its samples and of its sleeps.

use std::collections::BTreeSet;

use foldhash::HashMap;
use tracer_common::call::SleepKind;

use super::activity::{Activity, Ending, Sleep, ThreadId};
use super::line::{Line, Part};
use super::thread::Thread;
use super::timelines::Timelines;
use crate::model::event::{Namer, STANDING_PERIOD_NS};
use crate::model::{Pid, StackId};
use crate::thresholds::waits::{CHORE_NS, SAMPLE_REACH_NS};

impl Timelines {
    /// Sets each thread's `collecting`, and each process's `pauses`, up to `end_ns`.
    pub(super) fn find_collections(&mut self, end_ns: u64, namer: &dyn Namer) {
        self.learn_collectors(namer);
        let is_collecting = |stack| self.collectors.get(&stack) == Some(&true);
        // Under `--slow`, a thread may run for long with no sample.
        let most_ns = match self.slow_ns {
            Some(_) => STANDING_PERIOD_NS,
            None => SAMPLE_REACH_NS,
        };
        let mut found: HashMap<ThreadId, Vec<Part>> = HashMap::default();
        let mut pauses: HashMap<Pid, Vec<Part>> = HashMap::default();
        let mut collectors = BTreeSet::new();
        let has_any = self.collectors.values().any(|&it| it);
        for (id, thread) in self.all().filter(|_| has_any) {
            for (sleep, (from_ns, to_ns)) in futex_sleeps(thread) {
                if is_collecting(sleep.stack) && !sleep.is_stack_a_guess {
                    // Whoever ends the wait has done the work, which may have been too short for a sample.
                    let collector = match sleep.ending {
                        Ending::Thread(waker) => Some(waker),
                        _ => None,
                    };
                    let part = (from_ns, to_ns.min(end_ns.max(from_ns)));
                    pauses.entry(thread.who.pid).or_default().push(part);
                    collectors.extend(collector);
                    for id in collector.into_iter().chain([id]) {
                        found.entry(id).or_default().push(part);
                    }
                }
            }
        }
        // The waits that a thread ends time its work better than its samples do.
        for (id, thread) in (self.all()).filter(|(id, _)| has_any && !collectors.contains(id)) {
            let ticks = &thread.ticks.0;
            for at in (0..ticks.len()).filter(|&at| is_collecting(ticks[at].what.0)) {
                let ns = ticks[at].start_ns;
                // Each moment goes to the nearest sample.
                let reach_ns = |other: Option<usize>| {
                    let gap_ns = other.and_then(|it| Some(ticks.get(it)?.start_ns.abs_diff(ns)));
                    gap_ns.map_or(most_ns, |it| most_ns.min(it / 2))
                };
                let from_ns = ns.saturating_sub(reach_ns(at.checked_sub(1)));
                let around = awake_around(thread, ns, (from_ns, ns + reach_ns(Some(at + 1))));
                found.entry(id).or_default().push(around);
            }
        }
        for (id, parts) in found {
            (self.get_mut(id).into_iter()).for_each(|thread| thread.collecting = line_of(&parts));
        }
        self.pauses = pauses
            .iter()
            .map(|(&pid, parts)| (pid, line_of(parts)))
            .collect();
    }

    fn learn_collectors(&mut self, namer: &dyn Namer) {
        let mut new = BTreeSet::new();
        for (_, thread) in self.all() {
            let ticks = thread.ticks.0.iter().map(|tick| tick.what.0);
            let mut last = StackId::default();
            for stack in ticks.chain(futex_sleeps(thread).map(|it| it.0.stack)) {
                let is_repeat = std::mem::replace(&mut last, stack) == stack;
                if !is_repeat && !self.collectors.contains_key(&stack) {
                    new.insert(stack);
                }
            }
        }
        let new = Vec::from_iter(new);
        let answers = namer.are_collecting(&new).unwrap_or_default();
        self.collectors.extend(new.into_iter().zip(answers));
    }
}

fn futex_sleeps(thread: &Thread) -> impl Iterator<Item = (&Sleep, Part)> {
    let spans = thread.spans.0.iter().enumerate();
    spans.filter_map(|(at, span)| match &span.what {
        Activity::Asleep(sleep) if sleep.call.is(SleepKind::Futex) => {
            Some((sleep, (span.start_ns, thread.spans.end_ns(at))))
        }
        _ => None,
    })
}

/// The part of the time `around` a sample that no real sleep divides from it.
fn awake_around(thread: &Thread, ns: u64, mut around: Part) -> Part {
    thread.spans.over(around, &mut 0, |activity, _, whole| {
        let is_awake = match activity {
            Activity::Asleep(_) => whole.1 - whole.0 <= CHORE_NS,
            Activity::Unknown | Activity::Dead => false,
            _ => true,
        };
        if !is_awake && whole.1 <= ns {
            around.0 = whole.1;
        } else if !is_awake {
            around.1 = around.1.min(whole.0.max(ns));
        }
    });
    around
}

fn line_of(parts: &[Part]) -> Line<bool> {
    let mut line = Line::default();
    (joined(parts.into()).into_iter()).for_each(|(from_ns, to_ns)| line.add(from_ns, to_ns));
    line
}

/// In order, with those made one that overlap or nearly meet.
pub fn joined(mut parts: Vec<Part>) -> Vec<Part> {
    parts.sort_unstable();
    parts.dedup_by(|later, earlier| {
        let meets = later.0 <= earlier.1 + CHORE_NS;
        if meets {
            earlier.1 = earlier.1.max(later.1);
        }
        meets
    });
    parts
}
