//! One host's figures over time, in a bounded number of slices, for charts.

use jiff::Timestamp;

use crate::model::{Field, Figures, Interval};

const MAX_SLICES: usize = 200;

/// The sum of all rows, over one interval or several.
#[derive(Clone)]
pub struct Slice {
    pub from: Timestamp,
    pub to: Timestamp,
    /// Less than the time between those two, if there is a gap.
    pub length_ns: u64,
    pub figures: Figures,
    intervals: u64,
}

impl Slice {
    /// How many threads were in a state, on average.
    pub fn threads_in(&self, state: Field) -> f64 {
        self.figures.or_zero(state) as f64 / self.length_ns.max(1) as f64
    }

    fn add(&mut self, other: &Self) {
        (self.from, self.to) = (self.from.min(other.from), self.to.max(other.to));
        self.length_ns = self.length_ns.saturating_add(other.length_ns);
        self.figures.add(&other.figures);
        self.intervals += other.intervals;
    }
}

#[derive(Default)]
pub struct History {
    pub slices: Vec<Slice>,
    /// A slice takes 2 to this power of intervals.
    halvings: u32,
}

impl History {
    pub fn add(&mut self, interval: &Interval) {
        let (Some(from), Some(to)) = (interval.start(), interval.end) else {
            return;
        };
        let mut figures = Figures::default();
        for row in interval.figures() {
            for state in Field::STATES {
                figures.add_to(state, row.get(state));
            }
            figures.latency.add(&row.latency);
        }
        let slice = Slice {
            from,
            to,
            length_ns: interval.length_ns,
            figures,
            intervals: 1,
        };
        let is_near = |last: &Slice| {
            from.duration_since(last.to).as_nanos().unsigned_abs() <= last.length_ns.into()
        };
        match self.slices.last_mut() {
            Some(last) if last.intervals < 1 << self.halvings && is_near(last) => last.add(&slice),
            _ => self.slices.push(slice),
        }
        if self.slices.len() > MAX_SLICES {
            self.halve();
        }
    }

    fn halve(&mut self) {
        self.slices.sort_by_key(|slice| slice.to);
        let merged = self.slices.chunks(2).map(|pair| {
            let mut sum = pair[0].clone();
            pair[1..].iter().for_each(|second| sum.add(second));
            sum
        });
        self.slices = merged.collect();
        self.halvings = (self.halvings + 1).min(32);
    }
}
