//! A histogram of waits for a CPU, or of requests.

use tracer_common::{BUCKETS, bucket_bound_ns};

/// Waits by length, with the longest one exact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    pub max_ns: u64,
    /// Exclusive upper bounds, ascending, with their counts. No count is 0.
    buckets: Vec<(u64, u64)>,
}

impl Histogram {
    /// Adds the waits that the state machine counted.
    pub fn add_waits(&mut self, waits: &[u32; BUCKETS], max_ns: u64) {
        self.max_ns = self.max_ns.max(max_ns);
        for (bucket, &count) in waits.iter().enumerate() {
            let mut bound_ns = bucket_bound_ns(bucket);
            if bucket == BUCKETS - 1 {
                // The kernel's last bucket has no upper bound of its own.
                bound_ns = bound_ns.max((max_ns + 1).next_power_of_two());
            }
            self.add_bucket(bound_ns, count.into());
        }
    }

    pub fn add_bucket(&mut self, bound_ns: u64, count: u64) {
        if count == 0 {
            return;
        }
        match self.buckets.binary_search_by_key(&bound_ns, |b| b.0) {
            Ok(at) => self.buckets[at].1 = self.buckets[at].1.saturating_add(count),
            Err(at) => self.buckets.insert(at, (bound_ns, count)),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.max_ns = self.max_ns.max(other.max_ns);
        for &(bound_ns, count) in &other.buckets {
            self.add_bucket(bound_ns, count);
        }
    }

    pub fn buckets(&self) -> &[(u64, u64)] {
        &self.buckets
    }

    pub fn count(&self) -> u64 {
        let counts = self.buckets.iter().map(|bucket| bucket.1);
        counts.fold(0, u64::saturating_add)
    }

    /// A length that `percent` of the waits didn't exceed. It is at most twice the true percentile.
    pub fn percentile_ns(&self, percent: u64) -> u64 {
        self.percentile_bound_ns(percent)
            .map_or(0, |bound_ns| bound_ns.min(self.max_ns))
    }

    /// The upper bound of the bucket that holds a percentile. `None` if the histogram is empty.
    pub fn percentile_bound_ns(&self, percent: u64) -> Option<u64> {
        let mut above = (u128::from(self.count()) * u128::from(100 - percent) / 100) as u64;
        for &(bound_ns, count) in self.buckets.iter().rev() {
            match above.checked_sub(count) {
                Some(rest) => above = rest,
                None => return Some(bound_ns),
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::bucket_of;

    use super::*;

    fn of(waits_ns: &[u64]) -> Histogram {
        let mut waits = [0; BUCKETS];
        waits_ns.iter().for_each(|&ns| waits[bucket_of(ns)] += 1);
        let mut histogram = Histogram::default();
        histogram.add_waits(&waits, *waits_ns.iter().max().unwrap());
        histogram
    }

    #[test]
    fn a_percentile_is_its_buckets_bound_and_never_above_the_maximum() {
        let mut histogram = of(&[3000; 99]);
        histogram.add(&of(&[5_000_000]));
        assert_eq!(histogram.percentile_ns(99), 4096);
        assert_eq!(histogram.percentile_ns(100), 5_000_000);
    }

    #[test]
    fn a_wait_of_an_hour_is_below_its_bound() {
        assert_eq!(of(&[3_600_000_000_000]).buckets(), [(1 << 42, 1)]);
    }
}
