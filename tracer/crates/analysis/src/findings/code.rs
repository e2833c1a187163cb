//! The hottest code of whoever ran too much, from the stacks of `run --profile`.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::evidence::{Behind, Evidence, Reason};
use super::finding::Finding;
use super::stretch::Stretch;
use crate::model::{Field, Name, Pid, ProcessGroup, Sampled};
use crate::thresholds::findings::LEAST_FOR_TAIL;

/// A stretch keeps this many of a process group's functions.
const MAX_FUNCTIONS: usize = 8;

/// Counts of samples.
#[derive(Clone, Debug, Default)]
pub struct Code {
    all: u64,
    /// The hottest first.
    functions: Vec<(Name, u64)>,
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

/// Whoever's use of a CPU is the cause.
fn runner(finding: &Finding) -> Option<ProcessGroup> {
    match &finding.evidence {
        Evidence::Contention(it) if matches!(it.behind, Behind::Itself) => {
            Some(finding.subject.clone())
        }
        Evidence::Contention(it) => Some(it.behind.culprits().first()?.group.clone()),
        Evidence::Burst(burst) => Some(burst.leaders.clone()),
        Evidence::Throttling(_) => Some(finding.subject.clone()),
        Evidence::Latency(it) => {
            matches!(it.reason, Reason::Running { .. }).then(|| finding.subject.clone())
        }
        _ => {
            let path = finding.chain()?;
            let cause =
                Some(path.cause()).filter(|it| it.group.host == path.steps[0].group.host)?;
            (cause.state == Field::Runqueue && cause.is_behind_others())
                .then(|| cause.culprits[0].0.processes.brief())
        }
    }
}

pub(super) fn hottest(finding: &Finding, stretches: &[Stretch]) -> Option<Hottest> {
    let (group, (from, to)) = (runner(finding)?, finding.span?);
    let during = stretches
        .iter()
        .filter(|it| it.span.is_some_and(|span| span.0 < to && from < span.1));
    let mut code = Code::default();
    for load in during.flat_map(|it| it.loads.values()) {
        if load.group.meets(&group) || load.group.family_key() == group.family_key() {
            code.add(&load.code);
        }
    }
    let (function, count) = code
        .functions
        .first()
        .filter(|_| code.all >= LEAST_FOR_TAIL)?
        .clone();
    Some(Hottest {
        group,
        function,
        samples: [count, code.all],
    })
}
