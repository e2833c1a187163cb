//! A cgroup's limit on CPU time.

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    /// Where it is set, which may be above the cgroup that it throttles.
    pub cgroup: Name,
    pub quota_ns: u64,
    pub period_ns: u64,
}

impl Quota {
    pub fn cpus(&self) -> f64 {
        self.quota_ns as f64 / self.period_ns.max(1) as f64
    }
}

/// An amount of CPU, such as `0.25 CPUs`.
pub fn cpus_in_words(count: f64) -> String {
    let digits = format!("{count:.*}", if count < 0.0995 { 3 } else { 2 });
    match digits.trim_end_matches('0').trim_end_matches('.') {
        "1" => "1 CPU".into(),
        digits => format!("{digits} CPUs"),
    }
}
