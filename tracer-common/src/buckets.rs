//! The buckets of a histogram of requests: eight to each doubling, from a microsecond to 36 minutes.
//!
//! A bucket is at most an eighth of its lower bound wide, so its middle is within 6.25% of all that it holds.
//! The run-queue histogram has a bucket to each doubling, because every thread carries one.

/// How many there are.
pub const COUNT: usize = 256;

/// The first 16 buckets are all 128 ns wide.
const NARROWEST_LOG2: u32 = 7;
const PER_DOUBLING: u64 = 8;

/// The bucket that a duration falls in. The last bucket also takes all that are past its bound.
#[inline(always)]
pub fn index_of(ns: u64) -> usize {
    const LONGEST_NS: u64 = upper_ns(COUNT - 1) - 1;
    let mut steps = ns.min(LONGEST_NS) >> NARROWEST_LOG2;
    let mut doublings = 0;
    // BPF has no instruction for leading zeros, so this is a binary search for the top four bits.
    // It has no branch, since the verifier would walk the rest of the hook once for each outcome.
    for bits_log2 in [4, 3, 2, 1, 0] {
        let largest_kept = (PER_DOUBLING << (1 << bits_log2)) - 1;
        let shift = (largest_kept.wrapping_sub(steps) >> 63) << bits_log2;
        steps >>= shift;
        doublings += shift;
    }
    // The cast loses nothing. It shows the verifier that the index is below `COUNT`.
    usize::from((doublings * PER_DOUBLING + steps) as u8)
}

/// A bucket's inclusive lower bound.
pub const fn lower_ns(index: usize) -> u64 {
    let index = index as u64;
    let doublings = (index / PER_DOUBLING).saturating_sub(1);
    (index - doublings * PER_DOUBLING) << doublings << NARROWEST_LOG2
}

/// A bucket's exclusive upper bound. Every power of two from 128 ns up is one.
pub const fn upper_ns(index: usize) -> u64 {
    lower_ns(index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_holds_both_of_its_ends() {
        for index in 0..COUNT {
            assert_eq!(index_of(lower_ns(index)), index);
            assert_eq!(index_of(upper_ns(index) - 1), index);
        }
    }

    #[test]
    fn from_a_microsecond_up_no_bucket_is_wider_than_an_eighth() {
        for index in index_of(1024)..COUNT {
            assert!((upper_ns(index) - lower_ns(index)) * 8 <= lower_ns(index));
        }
    }

    #[test]
    fn the_last_bucket_takes_all_that_is_longer() {
        assert_eq!(upper_ns(COUNT - 1), 1 << 41);
        assert_eq!(index_of(1 << 41), COUNT - 1);
        assert_eq!(index_of(u64::MAX), COUNT - 1);
    }
}
