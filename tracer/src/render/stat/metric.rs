//! Figures derived from counts: instructions per cycle, miss rates and the like.

use std::time::Duration;

use serde::Serialize;

use crate::counter::{Count, Counts};
use crate::perf::generic::Generic;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Metric {
    pub value: f64,
    pub unit: String,
}

/// The most telling figure for one count, given the others and the wall-clock time.
pub fn derive(count: &Count, all: &Counts, elapsed: Duration) -> Option<Metric> {
    let value = count.value().ok()? as f64;
    let per = |divisor: f64, unit: &str| {
        (divisor > 0.0).then(|| Metric {
            value: value / divisor,
            unit: unit.to_owned(),
        })
    };
    let per_second = || per(elapsed.as_secs_f64(), "per second");
    if let Some(unit) = &count.event.unit {
        return per(unit.scale.recip(), &unit.name);
    }
    let Some(generic) = count.event.generic else {
        return per_second();
    };
    let partner = |wanted| partner(count, all, wanted?);
    let cycles = || partner(Generic::named("cycles"));
    let ratio = if generic.is_clock() {
        per(elapsed.as_nanos() as f64, "CPUs")
    } else if generic.is("cycles") {
        // Only all of a CPU's cycles, over all of its time, make its frequency.
        let is_whole = !count.event.modifiers.names_a_privilege() && !count.is_user_only();
        is_whole
            .then(|| per(count.enabled().as_nanos() as f64, "GHz"))
            .flatten()
    } else if generic.is("instructions") {
        cycles().and_then(|cycles| per(cycles, "instructions per cycle"))
    } else if generic.is("stalled-cycles-frontend") || generic.is("stalled-cycles-backend") {
        cycles().and_then(|cycles| per(cycles / 100.0, "% of cycles"))
    } else {
        partner(generic.accesses()).and_then(|accesses| per(accesses / 100.0, "% missed"))
    };
    ratio.or_else(per_second)
}

/// The value of a generic event that was counted on the same terms. One of the same group is best,
/// and those have the same running time.
fn partner(count: &Count, all: &Counts, wanted: Generic) -> Option<f64> {
    let candidates = all.iter().filter(|other| {
        other.event.generic == Some(wanted)
            && other.event.modifiers == count.event.modifiers
            && other.is_user_only() == count.is_user_only()
    });
    let measured = candidates
        .filter_map(|other| Some((other.running() != count.running(), other.value().ok()?)));
    measured
        .min_by_key(|&(ran_apart, _)| ran_apart)
        .map(|(_, value)| value as f64)
}
