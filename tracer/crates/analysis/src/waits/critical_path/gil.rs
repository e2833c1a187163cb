//! Tells who had an interpreter's lock when a wait for it timed out.
//!
//! Such a waiter asks the holder to let go, and may then take the lock with no wakeup that would name the holder.

use crate::model::event::WaitHint;
use crate::waits::classify::Classifier;
use crate::waits::timeline::{Activity, Thread, ThreadId, Timelines};

/// How far a timeline is searched for the next sleep, in spans.
const MAX_SPANS: usize = 16;

/// It is the one other thread of the process that was on a CPU at `ns`. Of several, it is the one that next slept for the lock.
pub fn holder(
    (timelines, classifier): (&Timelines, &Classifier),
    waiter: &Thread,
    ns: u64,
) -> Option<ThreadId> {
    let on_cpus = (timelines.cpus.iter()).filter_map(|cpu| *cpu.back_from(ns, 0).next()?.0);
    let siblings = on_cpus.filter_map(|id| Some((id, timelines.get(id)?)));
    let mut siblings = Vec::from_iter(
        siblings.filter(|(_, it)| it.who.pid == waiter.who.pid && it.who.tid != waiter.who.tid),
    );
    if siblings.len() > 1 {
        siblings.retain(|(_, thread)| {
            let mut later = thread.spans.within((ns, u64::MAX)).take(MAX_SPANS);
            let hint = later.find_map(|(activity, _)| match activity {
                Activity::Asleep(sleep) => Some(classifier.hint(thread, sleep)),
                _ => None,
            });
            hint == Some(Some(WaitHint::InterpreterLock))
        });
    }
    match siblings[..] {
        [(only, _)] => Some(only),
        _ => None,
    }
}
