//! The functions whose time on a CPU changed between two profiles, by more than chance.

use std::collections::BTreeMap;

use crate::model::{By, Name, Sampled, Spans};
use crate::thresholds::findings::SIGMAS;

/// A function has the samples in which it is the program's innermost, so also those of the libraries that it calls.
pub struct FunctionChange {
    /// Its program's name, or its cgroup.
    pub key: Name,
    pub function: Name,
    /// Before and after: nanoseconds a second, and the samples that they rest on.
    pub rates: [f64; 2],
    pub samples: [u64; 2],
}

impl FunctionChange {
    pub fn growth(&self) -> f64 {
        self.rates[1] - self.rates[0]
    }
}

/// Whether two counts of samples, taken over these lengths of time, differ by more than chance.
pub fn is_real_change(samples: [u64; 2], lengths_ns: [u64; 2]) -> bool {
    let ([before, after], [before_ns, after_ns]) =
        (samples.map(|it| it as f64), lengths_ns.map(|it| it as f64));
    let (count, share) = (before + after, after_ns / (before_ns + after_ns));
    // A few samples on a short side would seem many deviations off.
    (after - count * share).abs() > SIGMAS * (count * share * (1.0 - share)).sqrt().max(1.0)
}

/// Those that grew most come first, and those that shrank most last.
pub fn function_changes(sides: [&Sampled; 2], by: By) -> Vec<FunctionChange> {
    let mut sums: BTreeMap<(Name, &Name), [Spans; 2]> = BTreeMap::new();
    for (side, sampled) in sides.into_iter().enumerate() {
        for (stack, spans) in sampled.stacks() {
            if let Some(function) = stack.function() {
                let key = by.key(&stack.comm, stack.cgroup.as_ref());
                sums.entry((key, function)).or_default()[side].add(spans);
            }
        }
    }
    let lengths_ns = sides.map(|it| it.length_ns);
    let changes = sums
        .into_iter()
        .map(|((key, function), spans)| FunctionChange {
            key,
            function: function.clone(),
            rates: [0, 1].map(|side| spans[side].ns as f64 * 1e9 / lengths_ns[side].max(1) as f64),
            samples: spans.map(|it| it.count),
        });
    let mut changes = Vec::from_iter(changes.filter(|it| is_real_change(it.samples, lengths_ns)));
    changes.sort_by(|a, b| b.growth().total_cmp(&a.growth()));
    changes
}
