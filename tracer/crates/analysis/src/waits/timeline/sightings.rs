//! Where a request's task was, each time that its runtime was looked into.

use super::line::Part;
use crate::model::task::{Role, Sighting, TaskState};

/// Past this many changes, the last look stands for those since the one before.
const MAX_LOOKS: usize = 32;
const MAX_CHAIN: usize = 8;

/// Looks in a row that saw the same.
#[derive(Clone, Debug)]
struct Looks {
    /// The times of the first and the last.
    times: Part,
    /// The request's own task, and then each holder.
    chain: Vec<Sighting>,
}

#[derive(Clone, Debug, Default)]
pub struct Sightings(Vec<Looks>);

impl Sightings {
    pub(super) fn add(&mut self, now: u64, sighting: Sighting) {
        if sighting.role.is_holder() {
            let last = self.0.last_mut();
            if let Some(last) = last.filter(|it| it.times.0 == now && it.chain.len() < MAX_CHAIN) {
                last.chain.push(sighting);
            }
            return;
        }
        // Only now is the last chain known to be whole.
        let is_full = self.0.len() == MAX_LOOKS;
        if let [.., earlier, last] = &mut self.0[..]
            && (earlier.chain == last.chain || is_full)
        {
            earlier.times.1 = last.times.1;
            self.0.pop();
        }
        let now = now.max(self.0.last().map_or(0, |last| last.times.1));
        self.0.push(Looks {
            times: (now, now),
            chain: vec![sighting],
        });
    }

    /// Divides a time among the looks that fall in it. Each moment goes to the nearest.
    pub fn divide(&self, (from_ns, to_ns): Part) -> impl Iterator<Item = (&[Sighting], Part)> {
        let first = self.0.partition_point(|it| it.times.1 < from_ns);
        let within = &self.0[first..self.0.partition_point(|it| it.times.0 < to_ns).max(first)];
        let start_ns = move |at: usize| match within.get(at) {
            None => to_ns,
            Some(_) if at == 0 => from_ns,
            Some(looks) => within[at - 1].times.1.midpoint(looks.times.0),
        };
        (within.iter().enumerate())
            .map(move |(at, looks)| (&looks.chain[..], (start_ns(at), start_ns(at + 1))))
    }

    /// What the request's task was last seen to do, if that is surely its own.
    pub fn last_state(&self) -> Option<TaskState> {
        let own = self.0.last()?.chain[0];
        (own.role == Role::Own).then_some(own.state)
    }
}
