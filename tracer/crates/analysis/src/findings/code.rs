//! A process group's hottest functions in a stretch, from the stacks of `run --profile`.

use std::cmp::Reverse;

use foldhash::HashMap;

use crate::model::{Name, Pid, ProcessGroup, Sampled};

/// A stretch keeps this many of a process group's functions.
const MAX_FUNCTIONS: usize = 8;

/// Counts of samples.
#[derive(Clone, Debug, Default)]
pub struct Code {
    pub(super) all: u64,
    /// The hottest first.
    pub(super) functions: Vec<(Name, u64)>,
}

#[derive(Clone, Debug)]
pub struct Hottest {
    pub group: ProcessGroup,
    pub function: Name,
    /// The samples that were in it, and all that the process group had.
    pub samples: [u64; 2],
}

impl Code {
    fn new(all: u64, functions: impl Iterator<Item = (Name, u64)>) -> Self {
        let mut sums: HashMap<Name, u64> = HashMap::default();
        for (name, count) in functions {
            let sum = sums.entry(name).or_default();
            *sum = sum.saturating_add(count);
        }
        let mut functions = Vec::from_iter(sums);
        functions.sort_by(|a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
        functions.truncate(MAX_FUNCTIONS);
        Self { all, functions }
    }

    pub fn by_process(sampled: &Sampled) -> HashMap<Pid, Self> {
        let mut processes: HashMap<Pid, Vec<_>> = HashMap::default();
        for (stack, spans) in sampled.stacks() {
            let function = stack.function().map(|name| (name.clone(), spans.count));
            processes.entry(stack.pid).or_default().extend(function);
        }
        let code = |functions: Vec<(Name, u64)>| {
            let all = functions.iter().map(|it| it.1).fold(0, u64::saturating_add);
            Self::new(all, functions.into_iter())
        };
        processes
            .into_iter()
            .map(|(pid, it)| (pid, code(it)))
            .collect()
    }

    pub fn add(&mut self, other: &Self) {
        if other.all > 0 {
            let both = self.functions.iter().chain(&other.functions).cloned();
            *self = Self::new(self.all.saturating_add(other.all), both);
        }
    }
}
