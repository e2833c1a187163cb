//! The numbers in a row.

use tracer_common::Totals;

use super::count::add_counters;
use super::{Blame, By, Counters, Field, Histogram};

/// A value for each [`Field`], and the latency histogram. It starts at zero.
#[derive(Clone, Debug, PartialEq)]
pub struct Figures {
    values: [u64; Field::ALL.len()],
    /// The fields that could not be measured.
    missing: [bool; Field::ALL.len()],
    /// It is missing when [`Field::Runqueue`] is.
    pub latency: Histogram,
    /// Only of processes: what is resident at the end, or the most that one ever had if it has exited.
    pub rss_bytes: Option<u64>,
    /// Empty without `-e`.
    pub counters: Counters,
    pub blame: Option<Box<Blame>>,
}

impl Default for Figures {
    fn default() -> Self {
        Self {
            values: [0; _],
            missing: [false; _],
            latency: Histogram::default(),
            rss_bytes: None,
            counters: Counters::new(),
            blame: None,
        }
    }
}

impl Figures {
    /// The figure, if it could be measured.
    pub fn get(&self, field: Field) -> Option<u64> {
        (!self.missing[field as usize]).then(|| self.values[field as usize])
    }

    /// The figure, with 0 for one that is missing. For ranking, never for showing.
    pub fn or_zero(&self, field: Field) -> u64 {
        self.get(field).unwrap_or(0)
    }

    /// Adds to a figure. A sum with a missing part is missing.
    pub fn add_to(&mut self, field: Field, value: Option<u64>) {
        match value {
            Some(value) => {
                let total = &mut self.values[field as usize];
                *total = total.saturating_add(value);
            }
            None => self.missing[field as usize] = true,
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.add_grouped(other, By::Process);
    }

    /// Adds figures from another time. Memory doesn't add up over time, so it keeps the most.
    pub fn extend(&mut self, other: &Self) {
        let most = self.rss_bytes.max(other.rss_bytes);
        self.add(other);
        self.rss_bytes = most;
    }

    /// Adds a row to a group's, in which the culprits are grouped the same way.
    pub fn add_grouped(&mut self, other: &Self, by: By) {
        for field in Field::ALL {
            self.add_to(field, other.get(field));
        }
        self.latency.add(&other.latency);
        self.rss_bytes =
            (self.rss_bytes.into_iter().chain(other.rss_bytes)).reduce(u64::saturating_add);
        add_counters(&mut self.counters, &other.counters);
        if let Some(blame) = &other.blame {
            self.blame
                .get_or_insert_default()
                .add(blame, |cause| cause.grouped(by));
        }
    }

    /// Adds a thread's share of an interval, as its `DeltaTracker` gives it.
    pub fn add_totals(&mut self, totals: &Totals) {
        for (field, value) in Field::ALL.into_iter().zip(Field::values(totals)) {
            self.add_to(field, Some(value));
        }
        self.latency.add_waits(&totals.waits, totals.max_wait_ns);
    }

    /// Time spent running or held up. Both a victim and its culprit have much of it.
    pub fn active_ns(&self) -> u64 {
        let run_ns = self.get(Field::Run).unwrap_or(self.or_zero(Field::Cpu));
        [Field::Runqueue, Field::Blocked, Field::Iowait]
            .iter()
            .fold(run_ns, |sum, &field| {
                sum.saturating_add(self.or_zero(field))
            })
    }

    /// Whether the states make up the time alive, as far as they were measured.
    pub fn adds_up(&self) -> bool {
        let sum = Field::STATES.iter().try_fold(0, |sum: u64, &state| {
            Some(sum.saturating_add(self.get(state)?))
        });
        sum.zip(self.get(Field::Alive))
            .is_none_or(|(sum, alive_ns)| sum == alive_ns)
    }

    /// Run-queue time that no quota caused.
    pub fn contended_ns(&self) -> u64 {
        (self.or_zero(Field::Runqueue)).saturating_sub(self.or_zero(Field::Throttled))
    }

    /// The length of a wait for a CPU that has not ended, at least, if it is longer than any that has.
    pub fn unended_wait_ns(&self, thread_count: u64) -> Option<u64> {
        let ended_ns = self.latency.max_ns.saturating_mul(self.latency.count());
        let open_ns = self.get(Field::Runqueue)?.saturating_sub(ended_ns);
        Some(open_ns / thread_count.max(1)).filter(|&ns| ns > self.latency.max_ns)
    }

    /// Whether all of its time was one sleep.
    pub fn only_slept(&self) -> bool {
        self.get(Field::Sleep) == self.get(Field::Alive)
            && self.switches() == Some(0)
            && self.get(Field::Cpu) == Some(0)
    }

    /// Switches of both kinds.
    pub fn switches(&self) -> Option<u64> {
        let voluntary = self.get(Field::VoluntarySwitches)?;
        Some(voluntary.saturating_add(self.get(Field::InvoluntarySwitches)?))
    }
}
