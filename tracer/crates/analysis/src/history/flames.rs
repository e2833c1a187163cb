//! One host's sampled stacks over time.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::cells::{Cells, Place, Summable};
use crate::model::{Sampled, SampledStack};

/// While a recording is read, this many are kept whole.
const MAX_STACKS: usize = 20_000;

impl Summable for u64 {
    fn add(&mut self, other: &Self) {
        *self = self.saturating_add(*other);
    }
}

/// Each stack's nanoseconds.
#[derive(Default)]
pub struct Flames(pub HashMap<SampledStack, Cells<u64>>);

impl Flames {
    pub fn add(&mut self, sampled: &Sampled, place: Place) {
        for (stack, spans) in sampled.stacks() {
            self.0
                .entry(stack.clone())
                .or_default()
                .at(place)
                .add(&spans.ns);
        }
        if self.0.len() > 3 * MAX_STACKS {
            self.thin(MAX_STACKS);
        }
    }

    /// Keeps the `most` heaviest whole. As many again keep their functions, and the rest their programs.
    pub fn thin(&mut self, most: usize) {
        self.keep(most, SampledStack::abridged);
        self.keep(2 * most, |it| {
            SampledStack {
                comm: it.comm.clone(),
                ..SampledStack::default()
            }
            .abridged()
        });
    }

    fn keep(&mut self, most: usize, shorter: impl Fn(&SampledStack) -> SampledStack) {
        let mut all = Vec::from_iter(self.0.drain());
        let total = |cells: &Cells<u64>| cells.iter().map(|it| *it.1).fold(0, u64::saturating_add);
        all.sort_by(|a, b| a.0.cmp(&b.0));
        all.sort_by_cached_key(|it| Reverse(total(&it.1)));
        for (rank, (stack, cells)) in all.into_iter().enumerate() {
            let stack = if rank < most { stack } else { shorter(&stack) };
            self.0.entry(stack).or_default().absorb(&cells);
        }
    }
}
