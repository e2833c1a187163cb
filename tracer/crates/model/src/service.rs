//! The requests that came to a listening address.

use tracer_common::buckets;

use super::{Cgroup, Histogram, Name, Pid};

/// What one process answered at one listening address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// Such as `127.0.0.1:80`, `[::]:443`, `/run/db.sock` or `@abstract`. It is untrusted.
    pub address: Name,
    /// The inode of the network namespace, in which alone the address means something. 0 if it is not known.
    pub netns: u32,
    pub pid: Pid,
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
    pub requests: Requests,
}

/// A request counts in the interval in which it is answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Those that were timed. `ns`, `queued_ns` and `latency` are of these alone.
    pub count: u64,
    /// The sum of their times, from the first byte's arrival to the answer's last byte.
    pub ns: u64,
    /// The part of `ns` before the server first read them.
    pub queued_ns: u64,
    /// Fill it with [`Self::add_buckets`].
    pub latency: Histogram,
    /// Exchanges on connections that don't take turns. They have no latency, and are not in `count`.
    pub untimed: u64,
    /// How many were unanswered at the interval's end, and the age of the oldest.
    pub open: u64,
    pub oldest_open_ns: u64,
}

impl Requests {
    /// Adds a count for each of [`buckets`], in order, and the longest of those requests.
    pub fn add_buckets(&mut self, counts: impl IntoIterator<Item = u64>, max_ns: u64) {
        self.latency.max_ns = self.latency.max_ns.max(max_ns);
        for (index, count) in (0..buckets::COUNT).zip(counts) {
            self.latency.add_bucket(buckets::upper_ns(index), count);
        }
    }
}
