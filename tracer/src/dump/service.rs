//! A dump's services and calls.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::latency::Buckets;
use super::pod;
use super::text::Text;
use crate::model::{self, CallKind, Pid, Requests};

/// The entry of `health.unavailable` that says why a service's times are null.
pub const TIMES: &str = "request_times";
pub const NO_TURNS: &str = "its connections don't take turns, as with HTTP/2 or pipelining, so no answer can be matched with its request";
const NO_ANSWER: &str = "no request was answered";

/// The requests that one process had at one listening address, or its calls to one. Each counts in the interval in which it is answered.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, bound(deserialize = "'de: 'a"))]
#[schemars(!default)]
pub struct Service<'a> {
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Text<'a>>,
    /// Such as `127.0.0.1:80`, `[::]:443` or a Unix socket's path. An abstract name starts with `@`.
    address: Text<'a>,
    /// Only of calls: `call` for those on a connection, `connect`, or `dns`.
    #[serde(skip_serializing_if = "Option::is_none")]
    kind: Option<Text<'a>>,
    /// The inode of the address's network namespace, or 0 if it is not known.
    netns: u32,
    /// With `process_count`, this and `comm` are of the process that answered most.
    pid: u32,
    comm: Text<'a>,
    cgroup: Option<Text<'a>>,
    /// Kubernetes's names, where the kubelet gives them.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Text<'a>>,
    /// Only where the entry sums the processes that share the address: in a report, and with `--by comm` or `--by cgroup`.
    #[serde(skip_serializing_if = "Option::is_none")]
    process_count: Option<u64>,
    /// Only in a report, if it is less than `interval_ns`: for how long this host's requests were measured.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schemars(!skip_deserializing)]
    watched_ns: Option<u64>,
    /// The requests that were timed. The times are of these alone, and are null if there were only `untimed` exchanges.
    count: u64,
    /// The sum of their times, each from its first byte's arrival to its answer's last byte. A call's is from its first send to the end of its reply.
    ns: Option<u64>,
    /// The part of `ns` before the server first read them. Of calls, that before their last byte had left this host.
    queued_ns: Option<u64>,
    /// The longest, exactly.
    max_ns: Option<u64>,
    /// `[exclusive upper bound in ns, count]` for each bucket that isn't empty. Not cumulative. There are eight to each doubling.
    #[schemars(with = "Option<Vec<(u64, u64)>>")]
    buckets: Option<Buckets<'a>>,
    /// Only in a report: the median, to within 7%.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schemars(!skip_deserializing)]
    p50_ns: Option<Option<u64>>,
    /// Only in a report: the 99th percentile, to within 7%.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schemars(!skip_deserializing)]
    p99_ns: Option<Option<u64>>,
    /// Exchanges on connections that don't take turns. They have no latency, and are not in `count`.
    untimed: u64,
    /// Why times are null. It is left out if none is.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    #[schemars(!skip_deserializing)]
    reason: Option<&'static str>,
    /// Those that were closed with no answer: a failed `connect` or lookup, or any other after 50 ms. They are not in `count`.
    abandoned: u64,
    /// Only of calls: the segments, or the DNS questions, that this host sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    retransmissions: Option<u64>,
    /// How many requests were unanswered at the end.
    open: u64,
    /// The age of the oldest of them, or 0.
    oldest_open_ns: u64,
}

impl<'a> Service<'a> {
    pub fn new(service: &'a model::Service, interval_ns: u64) -> Self {
        let requests = &service.requests;
        let cgroup = service.cgroup.as_ref();
        let [namespace, pod, container] = pod::texts(cgroup.and_then(|it| it.pod.as_ref()));
        let timed = requests.timed();
        Self {
            host: service.host.as_ref().map(Text::from),
            address: Text::from(&service.address),
            kind: service.call.map(|kind| kind.word().into()),
            netns: service.netns,
            pid: service.pid.0,
            comm: Text::from(&service.comm),
            cgroup: cgroup.map(|it| Text::from(&it.path)),
            namespace,
            pod,
            container,
            process_count: (service.others > 0).then(|| service.process_count()),
            watched_ns: service.watched_ns.filter(|&ns| ns < interval_ns),
            count: requests.count,
            ns: timed.map(|it| it.ns),
            queued_ns: timed.map(|it| it.queued_ns),
            max_ns: timed.map(|it| it.latency.max_ns),
            buckets: timed.map(|it| Buckets::new(&it.latency)),
            p50_ns: None,
            p99_ns: None,
            untimed: requests.untimed,
            reason: timed.is_none().then_some(NO_TURNS),
            abandoned: requests.abandoned,
            retransmissions: service.call.map(|_| requests.retransmissions),
            open: requests.open,
            oldest_open_ns: requests.oldest_open_ns,
        }
    }

    pub fn add_percentiles(&mut self, requests: &Requests) {
        self.p50_ns = Some(requests.percentile_ns(50));
        self.p99_ns = Some(requests.percentile_ns(99));
        if self.p50_ns == Some(None) {
            self.reason.get_or_insert(NO_ANSWER);
        }
    }

    pub fn into_call(mut self) -> model::Service {
        let kind = (self.kind.take()).and_then(|kind| CallKind::of_word(&kind.into_name()));
        model::Service {
            call: Some(kind.unwrap_or_default()),
            ..self.into_model()
        }
    }

    pub fn into_model(self) -> model::Service {
        let mut requests = Requests {
            count: self.count,
            ns: self.ns.unwrap_or(0),
            queued_ns: self.queued_ns.unwrap_or(0),
            untimed: self.untimed,
            abandoned: self.abandoned,
            retransmissions: self.retransmissions.unwrap_or(0),
            open: self.open,
            oldest_open_ns: if self.open > 0 {
                self.oldest_open_ns
            } else {
                0
            },
            ..Requests::default()
        };
        requests.latency.max_ns = self.max_ns.unwrap_or(0);
        for &(bound_ns, count) in self.buckets.iter().flat_map(Buckets::pairs) {
            requests.add_below(bound_ns, count);
        }
        model::Service {
            address: self.address.into_name(),
            netns: self.netns,
            pid: Pid(self.pid),
            comm: self.comm.into_name(),
            cgroup: pod::cgroup(self.cgroup, [self.namespace, self.pod, self.container]),
            others: self.process_count.unwrap_or(1).saturating_sub(1),
            requests,
            ..model::Service::default()
        }
    }
}
