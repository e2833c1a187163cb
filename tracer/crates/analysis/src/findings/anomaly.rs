//! An anomaly: stretches close together that show one symptom, with one cause.

use std::ops::RangeInclusive;

use super::stretch::Stretch;
use crate::thresholds::findings::{PAUSE_NS, STUB_SHARE, part};

pub struct Anomaly {
    /// The first and the last of its stretches.
    pub positions: RangeInclusive<usize>,
    /// The sum of those that showed the symptom.
    pub sum: Stretch,
    /// Whether it runs up to the end of the recording.
    pub is_last: bool,
}

pub fn is_near(earlier: &Stretch, later: &Stretch) -> bool {
    (earlier.span.zip(later.span))
        .is_some_and(|(a, b)| b.0.duration_since(a.1).as_nanos() <= PAUSE_NS.into())
}

/// `causes` is `None` for a stretch without the symptom. An anomaly lasts while one of its first causes does.
/// A stretch whose causes are not known fits any anomaly.
pub fn anomalies<Cause: PartialEq>(
    stretches: &[Stretch],
    mut causes: impl FnMut(usize) -> Option<Vec<Cause>>,
) -> Vec<Anomaly> {
    let mut anomalies: Vec<Anomaly> = Vec::new();
    let mut lasting: Vec<Cause> = Vec::new();
    for (position, stretch) in stretches.iter().enumerate() {
        let Some(mut present) = causes(position) else {
            continue;
        };
        let has_same_cause = present.is_empty()
            || lasting.is_empty()
            || present.iter().any(|cause| lasting.contains(cause));
        match (anomalies.last_mut())
            .filter(|anomaly| has_same_cause && is_near(&anomaly.sum, stretch))
        {
            Some(anomaly) => {
                anomaly.positions = *anomaly.positions.start()..=position;
                anomaly.sum.extend(stretch);
                if !present.is_empty() {
                    present.retain(|cause| lasting.is_empty() || lasting.contains(cause));
                    lasting = present;
                }
            }
            None => {
                lasting = present;
                anomalies.push(Anomaly {
                    positions: position..=position,
                    sum: stretch.clone(),
                    is_last: false,
                });
            }
        }
    }
    if let Some(anomaly) = anomalies.last_mut() {
        // A run's last interval may be too short to show anything.
        let after = &stretches[anomaly.positions.end() + 1..];
        anomaly.is_last = after.len() <= 1
            && after
                .iter()
                .all(|last| last.length_ns < part(stretches[0].length_ns, STUB_SHARE));
    }
    anomalies
}

/// Anomalies of a symptom that has no cause to tell them apart.
pub fn anomalies_where(
    stretches: &[Stretch],
    mut shows: impl FnMut(&Stretch) -> bool,
) -> Vec<Anomaly> {
    anomalies::<()>(stretches, |position| {
        shows(&stretches[position]).then(Vec::new)
    })
}
