//! Gathers the statistics of sleeps, by stack and by thread.

use std::collections::BTreeMap;
use std::ops::Range;

use foldhash::{HashMap, HashSet};
use tracer_common::call::SleepKind;

use super::stats::{Visits, WaitStack, WaitStats};
use crate::model::StackId;
use crate::thresholds::waits::CHORE_NS;
use crate::waits::timeline::{Activity, Ending, Part, Sleep, Thread, ThreadId, Timelines};

/// For each thread, the indices of the spans that have not been seen yet.
pub type Fresh = [(ThreadId, Range<usize>)];

#[derive(Default)]
pub struct Evidence {
    pub stats: HashMap<WaitStack, WaitStats>,
    pub visits: HashMap<ThreadId, HashMap<WaitStack, Visits>>,
}

impl Evidence {
    pub fn add(&mut self, timelines: &Timelines, fresh: &Fresh, end_ns: u64) {
        self.add_late_stacks(timelines);
        let mut futexes = HashSet::default();
        for (id, thread, sleep, (from_ns, to_ns)) in sleeps(timelines, fresh) {
            let stack = WaitStack::of(thread, sleep);
            let is_at_edge =
                from_ns <= timelines.start_ns || to_ns >= end_ns || sleep.ending == Ending::Kill;
            let site = thread.sites.get(sleep.site);
            let shape = site.map(|site| site.shape).unwrap_or_default();
            let visits = self.visits.entry(id).or_default().entry(stack).or_default();
            let stats = self.stats.entry(stack).or_default();
            stats.add(sleep, shape.caller, visits.count > 0, is_at_edge);
            visits.add((from_ns.max(timelines.start_ns), to_ns.min(end_ns)), shape);
            if sleep.call.is(SleepKind::Futex) {
                futexes.insert((id, sleep.word()));
            }
        }
        // Whether a waker waits at the same futex is known only now.
        for (_, thread, sleep, (left_ns, woke_ns)) in sleeps(timelines, fresh) {
            if sleep.call.is(SleepKind::Futex)
                && let Ending::Thread(waker) = sleep.ending
                && let stack = WaitStack::of(thread, sleep)
                && (futexes.contains(&(waker, sleep.word())) || self.sleeps_at(waker, stack))
                && let Some((stats, waker)) = self.stats.get_mut(&stack).zip(timelines.get(waker))
            {
                stats.by_peers += 1;
                if let Some((last, ended_ns)) = waker.sleep_before(woke_ns)
                    && ended_ns > left_ns.max(woke_ns.saturating_sub(CHORE_NS))
                {
                    *stats.behind.entry(WaitStack::of(waker, last)).or_default() += 1;
                }
            }
        }
        timelines.drop_forgotten(&mut self.visits);
        let visited: HashSet<_> = self.visits.values().flat_map(HashMap::keys).collect();
        (self.stats).retain(|stack, _| stack.site == 0 || visited.contains(stack));
    }

    pub fn sleeps_at(&self, id: ThreadId, stack: WaitStack) -> bool {
        (self.visits.get(&id)).is_some_and(|stacks| stacks.contains_key(&stack))
    }

    /// Moves visits to a site whose stack was not known then. Otherwise a thread would vote against its own idle stack.
    fn add_late_stacks(&mut self, timelines: &Timelines) {
        // A new stack learns from the first that is moved to it, so a hash map's order would show in the answer.
        for (&id, stacks) in BTreeMap::from_iter(&mut self.visits) {
            let Some(thread) = timelines.get(id) else {
                continue;
            };
            let late = (stacks.keys())
                .filter(|stack| stack.stack == StackId::default())
                .filter_map(|&stack| Some((stack, thread.sites.get(stack.site)?.shape)));
            for (old, shape) in late.collect::<BTreeMap<_, _>>() {
                let new = WaitStack::at(thread, old.site, old.stack);
                let earlier = stacks.remove(&old).unwrap_or_default();
                let moved = self.stats[&old].moved(shape.caller);
                let stats = self.stats.entry(new).or_insert(moved);
                stats.threads += u64::from(!stacks.contains_key(&new));
                let visits = stacks.entry(new).or_default();
                visits.absorb(&earlier);
                visits.depth = shape.depth;
            }
        }
    }
}

fn sleeps<'a>(
    timelines: &'a Timelines,
    fresh: &'a Fresh,
) -> impl Iterator<Item = (ThreadId, &'a Thread, &'a Sleep, Part)> {
    let threads = fresh.iter();
    let threads = threads.filter_map(|(id, range)| Some((*id, timelines.get(*id)?, range.clone())));
    threads.flat_map(|(id, thread, range)| {
        range.filter_map(move |index| {
            let span = &thread.spans.0[index];
            match &span.what {
                Activity::Asleep(sleep) if !sleep.signs.is_unasked => Some((
                    id,
                    thread,
                    sleep,
                    (span.start_ns, thread.spans.end_ns(index)),
                )),
                _ => None,
            }
        })
    })
}
