//! A victim's history through a recording: its baseline, and whether it walked into its trouble.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::harm::harm;
use super::stretch::{GroupId, Stretch, Times};
use crate::thresholds::SECOND;
use crate::thresholds::findings::{
    BASELINE_SPREAD, BASELINE_STRETCHES, BUSIER, GROWTH, JUMP, LEAST_RUN, LEAST_THROTTLED_NS,
    NOTICEABLE_SHARE, ONSET, SEVERE_SHARE, STUB_SHARE, part,
};

/// Only this many process groups are looked at as victims of one kind of loss: those that lost most.
const MAX_VICTIMS: usize = 64;
/// A baseline is looked for this many stretches either way.
const REACH: usize = 512;

/// One kind of loss.
pub type Loss = fn(&Times) -> u64;

/// Times in one stretch, as numbers of threads.
#[derive(Clone, Copy)]
struct Rates {
    run: f64,
    lost: f64,
    /// Of all other process groups, running or held up.
    others: f64,
}

impl Rates {
    fn loss_ratio(self) -> f64 {
        self.lost / self.run.max(LEAST_RUN)
    }
}

pub struct VictimHistory<'a> {
    pub id: &'a GroupId,
    stretches: &'a [Stretch],
    loss: Loss,
    rates: Vec<Rates>,
    /// For each stretch: whether the process group has been losing time ever since it began to work.
    has_joined: Vec<bool>,
}

impl<'a> VictimHistory<'a> {
    /// The histories of the selected process groups that lost a noticeable time. Kernel threads only work for others.
    pub fn of_victims(stretches: &'a [Stretch], loss: Loss) -> impl Iterator<Item = Self> {
        let mut harms: BTreeMap<&GroupId, u64> = BTreeMap::new();
        for stretch in stretches {
            for (id, load) in stretch.selected() {
                let lost_ns = loss(&load.times);
                if !load.is_kernel
                    && lost_ns >= part(stretch.length_ns, NOTICEABLE_SHARE).min(LEAST_THROTTLED_NS)
                {
                    let harm = harm(lost_ns, load.times.run_ns, stretch.length_ns);

                    let sum = harms.entry(id).or_default();
                    *sum = sum.saturating_add(harm as u64);
                }
            }
        }
        let mut harms: Vec<_> = harms.into_iter().collect();
        harms.sort_by_key(|&(_, harm)| Reverse(harm));
        (harms.into_iter().take(MAX_VICTIMS)).map(move |(id, _)| Self::new(id, stretches, loss))
    }

    fn new(id: &'a GroupId, stretches: &'a [Stretch], loss: Loss) -> Self {
        let mut history = Self {
            id,
            stretches,
            loss,
            rates: Vec::new(),
            has_joined: Vec::new(),
        };
        let is_losing = |rates: Rates| rates.loss_ratio() >= SEVERE_SHARE;
        for stretch in stretches {
            let now = history.rates_in(stretch);
            let has_joined = match history.rates.last().zip(history.has_joined.last()) {
                _ if !is_losing(now) => false,
                Some((&before, &had_joined)) if is_losing(before) => had_joined,
                Some((before, _)) => before.run < now.run / ONSET as f64,
                None => stretch.loads.get(id).is_some_and(|load| load.is_new),
            };
            history.rates.push(now);
            history.has_joined.push(has_joined);
        }
        history
    }

    fn rates_in(&self, stretch: &Stretch) -> Rates {
        let times = stretch.times(self.id);
        let all_ns = stretch
            .loads
            .values()
            .map(|load| load.times.active_ns() as f64);
        Rates {
            run: stretch.rate(times.run_ns),
            lost: stretch.rate((self.loss)(&times)),
            others: all_ns.sum::<f64>() / stretch.length_ns.max(1) as f64
                - stretch.rate(times.active_ns()),
        }
    }

    pub fn has_joined(&self, positions: &RangeInclusive<usize>) -> bool {
        self.has_joined[*positions.start()]
    }

    /// Stretches near `positions` in which the process group ran about as much as in `now`, or more, and was better off.
    /// An idle stretch is no baseline: it says nothing of what the same work costs.
    pub fn baseline(
        &self,
        now: &Stretch,
        positions: &RangeInclusive<usize>,
    ) -> Option<Baseline<'a>> {
        let rates = self.rates_in(now);
        let (first, last) = (*positions.start(), *positions.end());
        let near = first.saturating_sub(REACH)..self.rates.len().min(last + REACH);
        let working = near.filter(|&position| {
            self.rates[position].run >= (rates.run / GROWTH).max(LEAST_RUN)
                && self.stretches[position].length_ns >= part(now.length_ns.min(SECOND), STUB_SHARE)
        });
        // The edges of the trouble are better than its middle, but they are no baseline.
        let best = |measure: fn(Rates) -> f64, most: f64| {
            let values = working
                .clone()
                .map(|position| (position, measure(self.rates[position])));
            let least = values.clone().map(|value| value.1).min_by(f64::total_cmp)?;
            let most = most.min(least + (measure(rates) - least) * BASELINE_SPREAD);
            let best: Vec<_> = values
                .filter(|value| value.1 <= most)
                .map(|value| value.0)
                .collect();
            Some(best).filter(|best| !best.is_empty())
        };
        // A server and its client wait for each other even in the baseline, and may hide a change in that.
        let mut baseline =
            best(Rates::loss_ratio, rates.loss_ratio() / JUMP as f64).or_else(|| {
                best(
                    |rates| rates.others,
                    (rates.others / BUSIER).min(rates.others - (BUSIER - 1.0)),
                )
            })?;
        baseline.sort_by_key(|&position| {
            first.saturating_sub(position) + position.saturating_sub(last)
        });
        let nearest = baseline.into_iter().take(BASELINE_STRETCHES);
        Some(Baseline(
            nearest.map(|position| &self.stretches[position]).collect(),
        ))
    }
}

pub struct Baseline<'a>(Vec<&'a Stretch>);

impl Baseline<'_> {
    pub fn times(&self, id: &GroupId) -> Times {
        let mut sum = Times::default();
        self.0
            .iter()
            .for_each(|stretch| sum.add(&stretch.times(id)));
        sum
    }

    /// How long `holder` had a CPU that `victim` was waiting for.
    pub fn held_ns(&self, victim: &GroupId, holder: &GroupId) -> u64 {
        let held =
            |stretch: &&Stretch| Some(stretch.loads.get(victim)?.holders.as_ref()?.get(holder)?.1);
        self.0.iter().filter_map(held).fold(0, u64::saturating_add)
    }

    /// What a time that was summed over the baseline would be in a stretch as long as `now`.
    pub fn scaled(&self, ns: u64, now: &Stretch) -> u64 {
        let length_ns: f64 = self.0.iter().map(|stretch| stretch.length_ns as f64).sum();
        (ns as f64 * now.length_ns as f64 / length_ns.max(1.0)) as u64
    }
}
