//! When each thread of one episode's chains took each of its steps, in bounded room.

use std::rc::Rc;

use foldhash::HashMap;

use super::key::NodeId;
use super::tally::Members;
use crate::model::Threads;
use crate::model::event::Who;
use crate::waits::timeline::{Thread, ThreadId};

/// Past this many lanes, a family's other threads share one. Past twice as many, they have none.
const OWN_LANES: usize = 12;
/// Steps are merged if several are within this part of their lane's time.
const GRAINS: u64 = 250;

#[derive(Clone, Copy)]
pub struct Mark {
    pub from_ns: u64,
    pub to_ns: u64,
    /// The longest step in it, and that one's time.
    pub main: (NodeId, u64),
    pub count: u64,
}

#[derive(Default)]
struct Draft {
    family: u64,
    members: Members,
    depth: usize,
    marks: Vec<Mark>,
}

#[derive(Default)]
pub struct Lanes {
    /// By thread, or else by family.
    places: HashMap<Result<ThreadId, u64>, usize>,
    drafts: Vec<Draft>,
}

impl Lanes {
    pub fn add(
        &mut self,
        (id, thread): (ThreadId, &Thread),
        (node, depth): (NodeId, usize),
        (from_ns, to_ns): (u64, u64),
    ) {
        let has_own = self.drafts.len() < OWN_LANES || self.places.contains_key(&Ok(id));
        let key = if has_own { Ok(id) } else { Err(thread.family) };
        if self.drafts.len() == 2 * OWN_LANES && !self.places.contains_key(&key) {
            return;
        }
        let place = *self.places.entry(key).or_insert_with(|| {
            self.drafts.push(Draft {
                family: thread.family,
                depth,
                ..Draft::default()
            });
            self.drafts.len() - 1
        });
        self.drafts[place].add(
            &thread.who,
            Mark {
                from_ns,
                to_ns,
                main: (node, to_ns - from_ns),
                count: 1,
            },
        );
    }

    /// Each lane's threads and marks. The episode's own thread comes first, and then each after those that wait for it.
    pub fn in_order(&self) -> impl Iterator<Item = (Threads, Vec<Mark>)> {
        let mut drafts: Vec<_> = self.drafts.iter().collect();
        drafts.sort_by_key(|draft| draft.depth);
        let lane = |draft: &Draft| {
            (
                draft.members.group(draft.family),
                thinned(draft.marks.clone()),
            )
        };
        drafts.into_iter().map(lane)
    }
}

impl Draft {
    fn add(&mut self, who: &Rc<Who>, mark: Mark) {
        self.members.credit(who, mark.to_ns - mark.from_ns);
        self.marks.push(mark);
        if self.marks.len() as u64 > 4 * GRAINS {
            self.marks = thinned(std::mem::take(&mut self.marks));
        }
    }
}

/// In order, and no more than about twice [`GRAINS`].
fn thinned(mut marks: Vec<Mark>) -> Vec<Mark> {
    marks.sort_by_key(|mark| mark.from_ns);
    let length_ns =
        (marks.first().zip(marks.last())).map_or(0, |(first, last)| last.to_ns - first.from_ns);
    let is_crowded = marks.len() as u64 > GRAINS;
    let grain_ns = if is_crowded { length_ns / GRAINS } else { 0 };
    marks.dedup_by(|later, earlier| {
        let goes_on = later.main.0 == earlier.main.0 && later.from_ns == earlier.to_ns;
        let is_merged = goes_on || later.to_ns - earlier.from_ns <= grain_ns;
        if is_merged {
            earlier.to_ns = earlier.to_ns.max(later.to_ns);
            earlier.count += later.count - u64::from(goes_on);
            earlier.main = match later.main.0 == earlier.main.0 {
                true => (later.main.0, later.main.1 + earlier.main.1),
                false => std::cmp::max_by_key(earlier.main, later.main, |main| main.1),
            };
        }
        is_merged
    });
    marks
}
