//! Sums that only grow, for a bounded number of groups.

use std::collections::BTreeMap;

use super::roster::{OTHER, Roster, label};
use super::services::ServiceSums;
use crate::analysis::{self, Accumulator};
use crate::model::slow::SlowCount;
use crate::model::{By, Counters, Field, Group, Histogram, Interval, PodName, add_counters};

pub struct Series {
    /// By [`Field`]. In 64 bits, the time of 10,000 threads would overflow in three weeks.
    pub sums: [Option<u128>; Field::ALL.len()],
    pub latency: Histogram,
    pub counters: Counters,
    pub slow: SlowCount,
    pub pod: Option<PodName>,
    /// In the last interval.
    pub process_count: u64,
    pub thread_count: u64,
}

impl Default for Series {
    fn default() -> Self {
        Self {
            sums: [Some(0); _],
            latency: Histogram::default(),
            counters: Counters::new(),
            slow: SlowCount::default(),
            pod: None,
            process_count: 0,
            thread_count: 0,
        }
    }
}

impl Series {
    fn add(&mut self, group: &Group) {
        for (sum, field) in self.sums.iter_mut().zip(Field::ALL) {
            *sum = sum
                .zip(group.figures.get(field))
                .map(|(sum, part)| sum + u128::from(part));
        }
        self.latency.add(&group.figures.latency);
        add_counters(&mut self.counters, &group.figures.counters);
        self.process_count += group.process_count;
        self.thread_count += group.thread_count;
    }
}

pub struct MetricSums {
    pub by: By,
    pub max_groups: usize,
    /// By label, with [`OTHER`] always among them.
    pub groups: BTreeMap<String, Series>,
    roster: Roster<String>,
    /// With `--requests`. They have `max_groups` series too.
    pub services: Option<ServiceSums>,
    pub calls: Option<ServiceSums>,
    /// The sum of all that is not rows.
    pub rest: Accumulator,
    /// With `--slow`: how many deadlocks there were at the end of the last interval.
    pub deadlocks: Option<usize>,
}

impl MetricSums {
    pub fn new(by: By, max_groups: usize) -> Self {
        Self {
            by,
            max_groups,
            groups: [(OTHER.into(), Series::default())].into(),
            roster: Roster::default(),
            services: None,
            calls: None,
            rest: Accumulator::default(),
            deadlocks: None,
        }
    }

    /// How many groups have series of their own.
    pub fn named_groups(&self) -> usize {
        self.groups.len() - 1
    }

    pub fn add(&mut self, mut interval: Interval) {
        interval
            .figures_mut()
            .for_each(|figures| figures.blame = None);
        let groups = analysis::group(&interval, self.by);
        interval.take_rows();
        let slow = interval.slow.take();
        let (services, calls) = (interval.services.take(), interval.calls.take());
        // The counter must go on rising while any thread has no slot, or its alert would end.
        interval.health.count_lost_threads_as_new();
        self.rest.add(interval);
        let now_ns = self.rest.total().length_ns;

        let groups: Vec<_> = (groups.iter().flatten())
            .map(|group| (label(&group.key), group))
            .collect();
        let named = groups.iter().filter(|(label, _)| label != OTHER);
        let named = named.map(|(label, group)| (label, group.figures.active_ns()));
        self.roster.admit(named.collect(), self.max_groups, now_ns);
        self.groups
            .retain(|label, _| label == OTHER || self.roster.has(label));
        for series in self.groups.values_mut() {
            (series.process_count, series.thread_count) = (0, 0);
        }
        for (label, group) in groups {
            let label = if self.roster.has(&label) {
                label
            } else {
                OTHER.into()
            };
            let pod = group.pod.clone().filter(|_| label != OTHER);
            let series = self.groups.entry(label).or_default();
            series.pod = pod.or(series.pod.take());
            series.add(group);
        }
        for (sums, part) in [(&mut self.services, services), (&mut self.calls, calls)] {
            if let Some(part) = part {
                (sums.get_or_insert_default()).add(&part, self.by, self.max_groups, now_ns);
            }
        }

        self.deadlocks = slow.as_ref().map(|slow| slow.deadlocks.len());
        for ((comm, cgroup), count) in slow.into_iter().flat_map(|slow| slow.counts) {
            let key = if self.by == By::Cgroup {
                cgroup.map(|cgroup| cgroup.path)
            } else {
                Some(comm)
            };
            let own = key
                .map(|key| label(&key))
                .filter(|own| self.groups.contains_key(own));
            (self
                .groups
                .entry(own.unwrap_or(OTHER.into()))
                .or_default()
                .slow)
                .add(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::export::roster::RETIRING_NS;
    use crate::model::Process;

    fn interval(length_ns: u64, rows: &[(&str, u64)]) -> Interval {
        let process = |&(comm, run_ns): &(&str, u64)| {
            let mut process = Process {
                comm: comm.into(),
                ..Process::default()
            };
            process.figures.add_to(Field::Run, Some(run_ns));
            process
        };
        Interval {
            length_ns,
            processes: rows.iter().map(process).collect(),
            ..Interval::default()
        }
    }

    fn run_times(totals: &MetricSums) -> BTreeMap<String, u64> {
        let run_ns = |series: &Series| series.sums[Field::Run as usize].unwrap() as u64;
        totals
            .groups
            .iter()
            .map(|(label, series)| (label.clone(), run_ns(series)))
            .collect()
    }

    #[test]
    fn a_group_gives_way_only_after_a_long_rest() {
        let mut totals = MetricSums::new(By::Comm, 2);
        totals.add(interval(1, &[("least", 1), ("gone", 5), ("busy", 9)]));
        totals.add(interval(RETIRING_NS - 1, &[("new", 2), ("busy", 1)]));
        let before = [("busy".into(), 10), ("gone".into(), 5), ("other".into(), 3)];
        assert_eq!(run_times(&totals), before.into());
        totals.add(interval(
            RETIRING_NS,
            &[("new", 4), ("newer", 3), ("busy", 1)],
        ));
        let after = [("busy".into(), 11), ("new".into(), 4), ("other".into(), 6)];
        assert_eq!(run_times(&totals), after.into());
        totals.add(interval(RETIRING_NS - 1, &[]));
        totals.max_groups = 3;
        totals.add(interval(0, &[("gone", 1)]));
        assert!(!totals.groups.contains_key("gone"));
    }

    #[test]
    fn sums_go_past_64_bits() {
        let mut totals = MetricSums::new(By::Comm, 1);
        (0..3).for_each(|_| totals.add(interval(1, &[("big", u64::MAX)])));
        assert_eq!(
            totals.groups["big"].sums[Field::Run as usize],
            Some(3 * u128::from(u64::MAX))
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn series_are_capped_only_grow_and_hold_all_the_time(
            intervals in prop::collection::vec(prop::collection::vec(("[a-f]|other|\\\\n|\n", 0..9_u64), 0..8), 1..12),
            max_groups in 0..5_usize,
        ) {
            let (mut totals, mut sum_ns) = (MetricSums::new(By::Comm, max_groups), 0);
            for rows in intervals {
                let rows: Vec<_> = rows.iter().map(|(comm, ns)| (comm.as_str(), *ns)).collect();
                sum_ns += rows.iter().map(|row| row.1).sum::<u64>();
                let before = run_times(&totals);
                totals.add(interval(1_000_000_000, &rows));
                let after = run_times(&totals);
                prop_assert!(after.len() <= max_groups + 1);
                prop_assert!(before.iter().all(|(label, ns)| after[label] >= *ns));
                prop_assert_eq!(after.values().sum::<u64>(), sum_ns);
            }
        }
    }
}
