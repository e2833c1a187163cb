//! The sums of services, or of calls, which only grow, for a bounded number of labels.

use std::collections::BTreeMap;

use super::roster::{OTHER, Roster, label};
use crate::model::{By, CallKind, Requests, Service};

/// The address, the cgroup or the process's name, and a call's kind. It has no pid and no namespace's inode, which a restart changes.
type Labels = (String, String, Option<CallKind>);

#[derive(Default)]
pub struct ServiceSeries {
    /// What is open is that of the last interval.
    pub requests: Requests,
    /// In 64 bits, the time of 10,000 long polls would overflow in three weeks.
    pub ns: u128,
    pub queued_ns: u128,
}

#[derive(Default)]
pub struct ServiceSums {
    /// [`OTHER`] is always among them.
    pub series: BTreeMap<Labels, ServiceSeries>,
    roster: Roster<Labels>,
}

impl ServiceSums {
    pub fn add(&mut self, services: &[Service], by: By, room: usize, now_ns: u64) {
        let other: Labels = (OTHER.into(), OTHER.into(), None);
        let mut parts: BTreeMap<Labels, Requests> = BTreeMap::new();
        for service in services {
            let labels = (
                label(&service.address),
                label(&by.key(&service.comm, service.cgroup.as_ref())),
                service.call,
            );
            parts.entry(labels).or_default().add(&service.requests);
        }
        let named = parts.iter().filter(|(labels, _)| **labels != other);
        let named =
            named.map(|(labels, part)| (labels, part.exchanges().saturating_add(part.open)));
        self.roster.admit(named.collect(), room, now_ns);

        self.series
            .retain(|labels, _| *labels == other || self.roster.has(labels));
        self.series.entry(other.clone()).or_default();
        for series in self.series.values_mut() {
            series.requests.forget_open();
        }
        for (labels, part) in parts {
            let labels = if self.roster.has(&labels) {
                labels
            } else {
                other.clone()
            };
            let series = self.series.entry(labels).or_default();
            series.requests.add(&part);
            series.ns += u128::from(part.ns);
            series.queued_ns += u128::from(part.queued_ns);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::page;
    use super::super::totals::MetricSums;
    use super::*;
    use crate::model::{Interval, Pid};

    /// It answered one request in 3 ms.
    fn service(address: &str, pid: u32, open: u64) -> Service {
        let mut requests = Requests {
            count: 1,
            ns: 3_000_000,
            open,
            ..Requests::default()
        };
        requests.add_below(3_000_000, 1);
        Service {
            address: address.into(),
            netns: pid,
            pid: Pid(pid),
            comm: "web".into(),
            requests,
            ..Service::default()
        }
    }

    fn page_after(room: usize, intervals: Vec<Vec<Service>>) -> String {
        let mut totals = MetricSums::new(By::Comm, room);
        for services in intervals {
            totals.add(Interval {
                services: Some(services),
                ..Interval::default()
            });
        }
        assert!(totals.rest.total().services.is_none());
        page::render(&totals, None)
    }

    #[test]
    fn counters_outlive_a_restart_and_gauges_are_the_last_intervals() {
        let first = vec![service(":80", 1, 5), service("a\"\n", 1, 7)];
        let page = page_after(
            9,
            vec![first, vec![service(":80", 2, 1), service(":80", 3, 1)]],
        );
        for line in [
            r#"request_duration_seconds_bucket{address=":80",comm="web",le="0.002097152"} 0"#,
            r#"request_duration_seconds_bucket{address=":80",comm="web",le="0.004194304"} 3"#,
            r#"request_duration_seconds_sum{address=":80",comm="web"} 0.009000000"#,
            r#"open_requests{address=":80",comm="web"} 2"#,
            r#"open_requests{address="a\"\\n",comm="web"} 0"#,
        ] {
            assert!(
                page.contains(&format!("\ntracer_{line}\n")),
                "{line}\n{page}"
            );
        }
    }

    #[test]
    fn services_past_the_limit_are_summed_as_other() {
        let intervals = (0..50).map(|port| vec![service(&format!(":{port}"), 1, 0)]);
        let page = page_after(2, intervals.collect());
        assert_eq!(
            page.matches("tracer_request_duration_seconds_count")
                .count(),
            3
        );
        assert!(page.contains("_count{address=\"other\",comm=\"other\"} 48\n"));
    }
}
