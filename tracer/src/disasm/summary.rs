//! Equal ranges, merged and ranked.

use std::cmp::Reverse;

use anyhow::Result;
use foldhash::HashMap;

use super::code::{Code, Key, Outcome, Range};
use super::span::Origin;

struct Entry {
    key: Key,
    count: u64,
    mispredicted: Option<u64>,
    /// `None` once it has run on more than one.
    cpu: Option<u32>,
}

/// Holds counts and no instructions, so it stays small.
#[derive(Default)]
pub(super) struct SpanCounts(HashMap<(usize, [u64; 2]), Entry>);

impl SpanCounts {
    pub fn add(&mut self, key: Key, range: &Range) {
        let new = Entry {
            key,
            count: 0,
            mispredicted: None,
            cpu: range.origin.cpu,
        };
        let entry = self.0.entry((key.file, range.block.offsets)).or_insert(new);
        entry.count += 1;
        entry.cpu = entry.cpu.filter(|&cpu| Some(cpu) == range.origin.cpu);
        if let Some(mispredicted) = range.mispredicted {
            *entry.mispredicted.get_or_insert(0) += mispredicted;
        }
    }

    /// Visits the `top` ranges that ran most often.
    pub fn rank(
        self,
        top: usize,
        code: &mut Code,
        mut visit: impl FnMut(&Range) -> Result<()>,
    ) -> Result<()> {
        let mut entries: Vec<_> = self.0.into_iter().collect();
        entries.sort_unstable_by_key(|(place, entry)| (Reverse(entry.count), *place));
        for (_, entry) in entries.into_iter().take(top) {
            if let Outcome::Block(block) = code.get(entry.key)? {
                visit(&Range {
                    block: &block,
                    origin: Origin {
                        cpu: entry.cpu,
                        ..Origin::default()
                    },
                    count: entry.count,
                    mispredicted: entry.mispredicted,
                })?;
            }
        }
        Ok(())
    }
}
