//! Finds a thread by its tid, which nearly every event needs.

use std::num::NonZeroU32;

use foldhash::HashMap;

/// It stands for the idle task, or for no thread that is known.
pub const NO_SLOT: u32 = u32::MAX;
/// The kernel's `PID_MAX_LIMIT`.
const TIDS: usize = 1 << 22;

/// Each tid's latest owner, as a place in the list of threads.
pub struct Slots {
    /// One more than the slot. It starts as zeros, so only the pages that are used take memory.
    by_tid: Vec<Option<NonZeroU32>>,
    /// The tids that no kernel gives out.
    strays: HashMap<u32, u32>,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            by_tid: vec![None; TIDS],
            strays: HashMap::default(),
        }
    }

    #[inline(always)]
    pub fn get(&self, tid: u32) -> Option<u32> {
        match self.by_tid.get(tid as usize) {
            Some(place) => place.map(|next| next.get() - 1),
            None => self.strays.get(&tid).copied(),
        }
    }

    pub fn set(&mut self, tid: u32, slot: Option<u32>) {
        match (self.by_tid.get_mut(tid as usize), slot) {
            (Some(place), _) => *place = slot.and_then(|slot| NonZeroU32::new(slot + 1)),
            (None, Some(slot)) => drop(self.strays.insert(tid, slot)),
            (None, None) => drop(self.strays.remove(&tid)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_tid_keeps_its_latest_slot() {
        let mut slots = Slots::new();
        for tid in [0, TIDS as u32 - 1, TIDS as u32, u32::MAX] {
            assert_eq!(slots.get(tid), None);
            for slot in [Some(0), None, Some(7)] {
                slots.set(tid, slot);
                assert_eq!(slots.get(tid), slot);
            }
        }
    }
}
