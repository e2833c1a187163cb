//! Tells background work from the work that someone waits for.
//!
//! A producer has an episode for each job too, and a runtime has threads of its own. Those are *helpers*.

use std::hash::BuildHasher;

use foldhash::HashMap;

use super::classify::Classifier;
use super::segment::{Episode, Piece, Trigger};
use super::timeline::{Ending, Thread, ThreadId, Timelines};
use crate::thresholds::findings::TAIL_NS;
use crate::thresholds::waits::{HELPER_RATIO, USUAL_ONE_IN};

/// Roles past this many are not counted, and are no helpers.
const MAX_ROLES: usize = 4096;

/// Equal for threads of one family and kind of name that wait for work at one stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Role {
    pub family: u64,
    kind: u64,
}

impl Role {
    pub fn of((id, thread): (ThreadId, &Thread), classifier: &Classifier) -> Self {
        let home = classifier.routine(id).home;
        let stack = home.map(|home| (home.site == 0).then_some(home.stack));
        let name_without_number = (thread.who.comm).trim_end_matches(|c: char| !c.is_alphabetic());
        Self {
            family: thread.family,
            kind: foldhash::quality::FixedState::default().hash_one((name_without_number, stack)),
        }
    }
}

#[derive(Default)]
struct Work {
    count: u64,
    ns: u64,
    /// How often it gave work to an idle selected thread, or made one.
    handovers: u64,
}

impl Work {
    fn helps(&self, other: &Self) -> bool {
        let hands_on = self.handovers * 2 >= self.count;
        other.count * USUAL_ONE_IN >= self.count
            && (other.ns / HELPER_RATIO > self.ns || (hands_on && other.ns > self.ns))
    }
}

/// How much work each role has done.
#[derive(Default)]
pub struct Roles {
    work: HashMap<Role, Work>,
    /// Those that are not in `work` yet, by the thread that made them.
    handovers: HashMap<ThreadId, u64>,
}

impl Roles {
    /// Counts a piece of `thread`'s time.
    #[inline]
    pub fn add(&mut self, role: Role, thread: &Thread, piece: &Piece) {
        let giver = match piece {
            Piece::Episode(episode) => {
                if let Some(work) = self.work_of(role) {
                    work.count += 1;
                    work.ns += episode.ns();
                }
                (thread.birth.filter(|_| episode.trigger == Trigger::Birth)).and_then(|it| it.0)
            }
            Piece::Idle {
                sleep,
                is_chore: false,
                ..
            } => match sleep.ending {
                Ending::Thread(waker) => Some(waker),
                _ => None,
            },
            _ => None,
        };
        if let Some(giver) = giver {
            *self.handovers.entry(giver).or_default() += 1;
        }
    }

    /// Follows a round of [`Self::add`].
    pub fn credit_handovers(&mut self, timelines: &Timelines, classifier: &Classifier) {
        for (id, count) in std::mem::take(&mut self.handovers) {
            if let Some(thread) = timelines.get(id)
                && let Some(work) = self.work.get_mut(&Role::of((id, thread), classifier))
            {
                work.handovers += count;
            }
        }
    }

    #[inline]
    fn work_of(&mut self, role: Role) -> Option<&mut Work> {
        let has_room = self.work.len() < MAX_ROLES || self.work.contains_key(&role);
        has_room.then(|| self.work.entry(role).or_default())
    }

    /// Whether it only hands work on, or does far less than another role, of those that pass `is_related`.
    pub fn is_helper(&self, role: Role, is_related: impl Fn(&Role) -> bool) -> bool {
        let mut others = self.work.iter().filter(|(other, _)| is_related(other));
        (self.work.get(&role)).is_some_and(|own| others.any(|(_, other)| own.helps(other)))
    }
}

/// Whether an episode matters even if it is a helper's. A helper may well compute for long, as a compiler does.
pub fn is_notable(episode: &Episode) -> bool {
    !episode.is_computing() && episode.ns() >= TAIL_NS
}
