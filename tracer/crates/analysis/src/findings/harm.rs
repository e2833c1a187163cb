//! The measure by which findings are ranked.

/// The time lost, weighted by its share of the victim's working time. At most `most_ns` of it counts,
/// such as the anomaly's length, so that having many threads doesn't raise it.
pub fn harm(lost_ns: u64, run_ns: u64, most_ns: u64) -> f64 {
    lost_ns.min(most_ns) as f64 * share(lost_ns, run_ns)
}

/// The part of the time spent working or waiting to work that was lost.
pub fn share(lost_ns: u64, run_ns: u64) -> f64 {
    lost_ns as f64 / (lost_ns as f64 + run_ns as f64).max(1.0)
}
