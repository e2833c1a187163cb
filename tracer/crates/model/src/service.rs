//! The requests that came to a listening address, and the calls that went to one.

use tracer_common::buckets;

use super::{CallKind, Cgroup, Histogram, Name, Pid};

/// What one process answered at one listening address, or asked of one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    /// Such as `127.0.0.1:80`, `[::]:443`, `/run/db.sock` or `@abstract`. It is untrusted.
    pub address: Name,
    /// The inode of the network namespace, in which alone the address means something. 0 if it is not known.
    pub netns: u32,
    /// Only if the process is the caller.
    pub call: Option<CallKind>,
    pub pid: Pid,
    pub comm: Name,
    pub cgroup: Option<Cgroup>,
    /// Only in a sum over several hosts.
    pub host: Option<Name>,
    /// How many more processes it stands for, in a sum over those that share the address.
    pub others: u64,
    /// In a report: the length of its host's intervals that were recorded with `--requests`.
    pub watched_ns: Option<u64>,
    pub requests: Requests,
}

/// What a server's workers have in common. The cgroup is a part of it, since a namespace's inode is used again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Listener {
    host: Option<Name>,
    address: Name,
    netns: u32,
    cgroup: Option<Cgroup>,
    /// Many programs may call one address, so each is told by its name.
    caller: Option<(CallKind, Name)>,
}

impl Service {
    pub fn listener(&self) -> Listener {
        Listener {
            host: self.host.clone(),
            address: self.address.clone(),
            netns: self.netns,
            cgroup: self.cgroup.clone(),
            caller: self.call.map(|kind| (kind, self.comm.clone())),
        }
    }

    pub fn process_count(&self) -> u64 {
        self.others.saturating_add(1)
    }

    /// Timed requests a second, in an interval or a sum of that length.
    pub fn per_second(&self, length_ns: u64) -> f64 {
        self.requests.count as f64 * 1e9 / self.watched_ns.unwrap_or(length_ns).max(1) as f64
    }

    /// Adds another process's entry for the same listener and the same time.
    pub fn add_worker(&mut self, other: &Self) {
        self.others = self.others.saturating_add(other.process_count());
        self.requests.add(&other.requests);
    }

    /// Adds the same process's entry from a later interval. What is open is added too, so forget the earlier one's first.
    pub fn extend(&mut self, later: Self) {
        self.comm = later.comm;
        if later.cgroup.as_ref().is_some_and(|it| it.pod.is_some()) {
            self.cgroup = later.cgroup;
        }
        self.others = self.others.max(later.others);
        self.requests.add(&later.requests);
    }
}

/// A request or a call counts in the interval in which it is answered.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// Those that were timed. `ns`, `queued_ns` and `latency` are of these alone.
    pub count: u64,
    /// The sum of their times, from the first byte's arrival to the answer's last byte.
    pub ns: u64,
    /// The part of `ns` before the server first read them. Of calls, that before their last byte had left this host.
    pub queued_ns: u64,
    /// Fill it with [`Self::add_buckets`].
    pub latency: Histogram,
    /// Exchanges on connections that don't take turns. They have no latency, and are not in `count`.
    pub untimed: u64,
    /// Those that were closed with no answer. They are not in `count` either.
    pub abandoned: u64,
    /// Only of calls: the segments, or the DNS questions, that were sent again.
    pub retransmissions: u64,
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

    /// Adds requests that were just short of a bound. Whatever bounds a file has, a sum keeps to [`buckets`].
    pub fn add_below(&mut self, bound_ns: u64, count: u64) {
        let index = buckets::index_of(bound_ns.saturating_sub(1));
        self.latency.add_bucket(buckets::upper_ns(index), count);
    }

    pub fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.ns = self.ns.saturating_add(other.ns);
        self.queued_ns = self.queued_ns.saturating_add(other.queued_ns);
        self.latency.add(&other.latency);
        self.untimed = self.untimed.saturating_add(other.untimed);
        self.abandoned = self.abandoned.saturating_add(other.abandoned);
        self.retransmissions = self.retransmissions.saturating_add(other.retransmissions);
        self.open = self.open.saturating_add(other.open);
        self.oldest_open_ns = self.oldest_open_ns.max(other.oldest_open_ns);
    }

    /// A connection is timed until it shows that it doesn't take turns. Where most exchanges are untimed, the rest are probably those.
    pub fn without_doubtful_times(self) -> Self {
        if self.untimed <= self.count {
            return self;
        }
        Self {
            untimed: self.exchanges(),
            count: 0,
            ns: 0,
            queued_ns: 0,
            latency: Histogram::default(),
            ..self
        }
    }

    pub fn forget_open(&mut self) {
        (self.open, self.oldest_open_ns) = (0, 0);
    }

    /// Itself, unless there were only untimed exchanges. Then its times are unknown, and not 0.
    pub fn timed(&self) -> Option<&Self> {
        (self.count > 0 || self.untimed == 0).then_some(self)
    }

    pub fn mean_ns(&self) -> u64 {
        self.ns / self.count.max(1)
    }

    /// Timed or not.
    pub fn exchanges(&self) -> u64 {
        self.count.saturating_add(self.untimed)
    }

    /// The least that its clients have waited, with those who still do.
    pub fn waited_ns(&self) -> u64 {
        self.ns.saturating_add(self.oldest_open_ns)
    }

    /// The middle of the bucket that holds a percentile, and never more than the longest. `None` if nothing was timed.
    pub fn percentile_ns(&self, percent: u64) -> Option<u64> {
        let bound_ns = self.latency.percentile_bound_ns(percent)?;
        let index = buckets::index_of(bound_ns - 1);
        let is_longest = self.latency.count().saturating_mul(100 - percent) < 100;
        // The last bucket has no end, and so no middle.
        if is_longest || index == buckets::COUNT - 1 {
            return Some(self.latency.max_ns);
        }
        Some(
            buckets::lower_ns(index)
                .midpoint(bound_ns)
                .min(self.latency.max_ns),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_given_up_only_where_most_exchanges_are_untimed() {
        let with_untimed = |untimed| {
            let mut requests = Requests {
                count: 58,
                ns: 58_000,
                untimed,
                open: 1,
                ..Requests::default()
            };
            requests.add_below(1000, 58);
            requests
        };
        assert_eq!(with_untimed(2).without_doubtful_times(), with_untimed(2));
        let multiplexed = with_untimed(126).without_doubtful_times();
        assert_eq!((multiplexed.untimed, multiplexed.open), (184, 1));
        assert_eq!(multiplexed.timed(), None);
    }
}
