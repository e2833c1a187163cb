//! A group's leader samples for all its members, and gives their running counts.
//! As in perf, each count that has grown makes a sample of its own event, with the growth for its period.

use foldhash::HashMap;

use crate::perf::catalog::Catalog;
use crate::perf::record::Sample;

#[derive(Default)]
pub(super) struct Members {
    /// By id, and by thread if each has a count of its own.
    counts: HashMap<(u64, Option<u32>), u64>,
    /// The next place in the sample that is being handed out.
    place: usize,
}

impl Members {
    /// Takes one sample of a leader again and again, until it answers `None`.
    #[cold]
    pub fn next<'a>(&mut self, leader: Sample<'a>, catalog: &'a Catalog) -> Option<Sample<'a>> {
        let thread = leader.task.filter(|_| leader.event.attr.inherit);
        while let Some((id, count)) = leader.count(self.place) {
            self.place += 1;
            let Some(index) = catalog.index_of(id) else {
                continue;
            };
            let key = (id, thread.map(|task| task.tid));
            let before = self.counts.insert(key, count).unwrap_or(0);
            // A count that has fallen is that of a new thread with an old one's tid.
            let period = count.checked_sub(before).unwrap_or(count);
            if period > 0 {
                return Some(leader.of_member(&catalog.types()[index], period));
            }
        }
        self.place = 0;
        None
    }
}
