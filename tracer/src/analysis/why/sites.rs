//! The stacks that one thread has been seen to sleep at, which stand in for those of sleeps that were not sampled.

use foldhash::HashMap;

use crate::model::StackId;
use crate::model::event::Shape;

/// Sites past this many have stacks only for the sleeps that were sampled.
const MAX_SITES: usize = 1024;
const LENGTHS: usize = 8;
/// The first length ends here.
const BRIEF_NS: u64 = 64_000;

#[derive(Default)]
pub struct Sites(HashMap<u32, Site>);

#[derive(Clone, Copy)]
pub struct Site {
    pub first: StackId,
    pub shape: Shape,
    /// Whether it has had other stacks too, as it does in an interpreter or below a shared function.
    is_mixed: bool,
    /// The last sampled stack of a brief sleep, and of each length that is four times longer.
    last: [StackId; LENGTHS],
}

impl Sites {
    pub fn get(&self, site: u32) -> Option<&Site> {
        self.0.get(&site)
    }

    pub fn add(&mut self, site: u32, stack: StackId, shape: Shape) {
        if let Some(known) = self.0.get_mut(&site) {
            known.is_mixed |= known.first != stack;
        } else if self.0.len() < MAX_SITES {
            let new = Site {
                first: stack,
                shape,
                is_mixed: false,
                last: Default::default(),
            };
            self.0.insert(site, new);
        }
    }

    /// The stack of a sleep that has ended: its own sample, or else the last of a sleep of a like length.
    ///
    /// A rare long sleep must not take the stack of the brief ones at its site.
    #[inline]
    pub fn settle(&mut self, site: u32, sampled: StackId, ns: u64) -> StackId {
        let Some(site) = self.0.get_mut(&site) else {
            return sampled;
        };
        let last = &mut site.last[length(ns)];
        if sampled != StackId::default() {
            *last = sampled;
        }
        *last
    }

    /// The same for a sleep from before such a sample was taken. The next length will do then, and a site with one stack gives that.
    pub fn in_hindsight(&self, site: u32, ns: u64) -> StackId {
        self.get(site)
            .map_or(StackId::default(), |site| match site.is_mixed {
                true => {
                    let near =
                        [0, 1, -1].map(|step| site.last.get(length(ns).wrapping_add_signed(step)));
                    let mut near = near.into_iter().flatten().copied();
                    near.find(|&stack| stack != StackId::default())
                        .unwrap_or_default()
                }
                false => site.first,
            })
    }
}

fn length(ns: u64) -> usize {
    let length = (ns / BRIEF_NS).checked_ilog(4).map_or(0, |log| log + 1);
    (length as usize).min(LENGTHS - 1)
}
