//! Explains a collection of garbage. It is a cause by itself, but for the time in which its threads were kept from a CPU by a quota or by another process.

use super::jobs::Target;
use super::key::Key;
use super::walk::Walk;
use crate::model::explanation::{End, OnKind};
use crate::waits::timeline::{Activity, Ending, Part, ThreadId, Timelines};

/// A thread that asks for a collection waits for the one that runs it, which waits for its helpers.
const MAX_HOPS: usize = 2;

pub fn explain(timelines: &Timelines, walk: &mut Walk, part: Part) {
    follow(timelines, walk, (walk.id, 0), part);
}

/// Explains the time in which a thread that others waited for had no work. In a pause, nobody could give it any from a queue.
pub fn or_idle(timelines: &Timelines, walk: &mut Walk, above: Option<OnKind>, part: Part) {
    let pauses = timelines.pauses.get(&walk.thread.who.pid);
    let Some(pauses) = pauses.filter(|_| above == Some(OnKind::Queue)) else {
        return walk.end_for(End::WakerIdle, part);
    };
    pauses.cut(part, |is_paused, part| match is_paused {
        true => _ = walk.end_at(Key::collecting(walk.thread.family), part),
        false => walk.end_for(End::WakerIdle, part),
    });
}

fn follow(timelines: &Timelines, walk: &mut Walk, (id, hops): (ThreadId, usize), part: Part) {
    let key = Key::collecting(walk.thread.family);
    let thread = timelines.get(id).filter(|it| it.spans.start_ns() <= part.0);
    let Some(thread) = thread else {
        walk.end_at(key, part);
        return;
    };
    thread
        .spans
        .over(part, &mut 0, |activity, part, _| match activity {
            Activity::Throttled => walk.follow(key, 0, Target::Collector(id), part),
            &Activity::Queued { cpu, .. } => {
                let mut at_ns = part.0;
                let holders = timelines.cpus.get(cpu as usize);
                for (holder, taken) in holders.into_iter().flat_map(|it| it.within(part)) {
                    let holder = holder.and_then(|id| timelines.get(id));
                    if holder.is_some_and(|it| it.who.pid != thread.who.pid) {
                        walk.end_at(key, (at_ns, taken.0));
                        walk.follow(key, 0, Target::Collector(id), taken);
                        at_ns = taken.1;
                    }
                }
                walk.end_at(key, (at_ns, part.1));
            }
            Activity::Asleep(sleep)
                if let Ending::Thread(waker) = sleep.ending
                    && hops < MAX_HOPS =>
            {
                follow(timelines, walk, (waker, hops + 1), part)
            }
            _ => _ = walk.end_at(key, part),
        });
}
