//! Follows a request backwards along the threads that carried it.

use crate::model::event::Object;
use crate::waits::classify::Classifier;
use crate::waits::timeline::{Activity, Ending, Io, Part, ThreadId, Timelines, Touch};

/// A request is followed through this many hand-overs between two of its reads and sends.
const MAX_HANDOVERS: usize = 16;

/// The time before a read or a send in which its request was on some thread.
pub struct Trail {
    /// The latest first. They follow one another.
    pub stretches: Vec<(ThreadId, Part)>,
    pub origin: Origin,
}

/// Where a trail begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// As early as it was asked to go.
    Reached,
    /// Its thread had been free, and a timer or a socket woke it.
    Wakeup { is_by_client: bool },
    /// Its thread had just answered another request, which began then.
    Answer { began_ns: u64 },
}

impl Trail {
    /// Goes back from `end` to `floor_ns` at most. It passes over the answers that `stops_at` refuses.
    pub fn before(
        (timelines, classifier): (&Timelines, &Classifier),
        end: Touch,
        floor_ns: u64,
        stops_at: impl Fn(&Io) -> bool,
    ) -> Self {
        let (mut stretches, mut at) = (Vec::new(), end);
        let origin = loop {
            let Some(thread) = timelines.get(at.thread) else {
                stretches.push((at.thread, (floor_ns, at.ns)));
                break Origin::Reached;
            };
            let is_own = |id| {
                timelines
                    .get(id)
                    .is_some_and(|it| it.who.pid == thread.who.pid)
            };
            let mut answers = thread.io.back_from(at.ns, floor_ns);
            let answer =
                answers.find(|(io, (ns, _))| *ns > floor_ns && io.is_answer() && stops_at(io));
            let since_ns = answer.map_or(floor_ns, |(_, (ns, _))| ns);
            let mut spans = thread.spans.back_from(at.ns, since_ns);
            let free = spans.find_map(|(activity, (_, woke_ns))| match activity {
                Activity::Asleep(sleep) if classifier.is_free(thread, sleep) => {
                    Some((sleep, woke_ns))
                }
                _ => None,
            });
            let birth = thread.birth.filter(|&(_, born_ns)| born_ns > since_ns);
            let (from_ns, giver, origin) = match (free, birth, answer) {
                (Some((sleep, woke_ns)), ..) => {
                    let waker = match sleep.ending {
                        Ending::Thread(waker) if !sleep.object.is_socket() => Some(waker),
                        _ => None,
                    };
                    let is_by_client = sleep.object == Object::CLIENT;
                    (
                        woke_ns,
                        waker.filter(|&id| is_own(id)),
                        Origin::Wakeup { is_by_client },
                    )
                }
                (_, Some((creator, born_ns)), _) => (
                    born_ns,
                    creator,
                    Origin::Wakeup {
                        is_by_client: false,
                    },
                ),
                (_, _, Some((io, (ns, _)))) => (
                    ns,
                    None,
                    Origin::Answer {
                        began_ns: io.exchange.began_ns,
                    },
                ),
                _ => (floor_ns, None, Origin::Reached),
            };
            let from_ns = from_ns.clamp(floor_ns, at.ns.max(floor_ns));
            stretches.push((at.thread, (from_ns, at.ns)));
            match giver.filter(|_| stretches.len() <= MAX_HANDOVERS) {
                _ if from_ns == floor_ns => break Origin::Reached,
                Some(thread) => {
                    at = Touch {
                        ns: from_ns,
                        thread,
                    }
                }
                None => break origin,
            }
        };
        Self { stretches, origin }
    }

    /// Its earliest moment, and the thread then.
    pub fn start(&self) -> Touch {
        let (thread, (ns, _)) = self.stretches[self.stretches.len() - 1];
        Touch { ns, thread }
    }
}
