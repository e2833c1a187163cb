//! The lengths of a set of episodes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use crate::model::explanation::Lengths;

/// A length is kept to this many bits, which is within 1%.
const LENGTH_BITS: u32 = 8;

/// How many episodes had each length, rounded down.
#[derive(Default)]
pub struct Distribution {
    counts: HashMap<u64, u64>,
    max_ns: u64,
    pub ns: u64,
}

impl Distribution {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        *self.counts.entry(rounded(ns)).or_default() += 1;
        self.max_ns = self.max_ns.max(ns);
        self.ns += ns;
    }

    pub fn join(&mut self, other: &Self) {
        for (&ns, count) in &other.counts {
            *self.counts.entry(ns).or_default() += count;
        }
        self.max_ns = self.max_ns.max(other.max_ns);
        self.ns += other.ns;
    }

    /// The percentiles are by nearest rank.
    pub fn lengths(&self) -> Lengths {
        let (counts, count) = (
            BTreeMap::from_iter(&self.counts),
            self.counts.values().sum::<u64>(),
        );
        let percentile = |percent: u64| {
            let (rank, mut seen) = ((count * percent).div_ceil(100), 0);
            let found = counts.iter().find(|&(_, &count)| {
                seen += count;
                seen >= rank
            });
            let found = found.map(|(ns, _)| **ns);
            (found.filter(|&ns| ns != rounded(self.max_ns))).unwrap_or(self.max_ns)
        };
        Lengths {
            count,
            p50_ns: percentile(50),
            p99_ns: percentile(99),
            max_ns: self.max_ns,
        }
    }
}

fn rounded(ns: u64) -> u64 {
    let dropped = (u64::BITS - ns.leading_zeros()).saturating_sub(LENGTH_BITS);
    ns >> dropped << dropped
}
