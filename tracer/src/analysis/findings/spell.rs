//! A spell: stretches close together that show one symptom, with one cause.

use std::ops::RangeInclusive;

use jiff::SignedDuration;

use super::stretch::Stretch;

/// A symptom that comes back within this time, with the same cause, is part of the same spell.
const PAUSE: SignedDuration = SignedDuration::from_secs(5);

pub struct Spell {
    /// The first and the last of its stretches.
    pub places: RangeInclusive<usize>,
    /// The sum of those that showed the symptom.
    pub sum: Stretch,
    /// Whether it runs up to the end of the recording.
    pub is_last: bool,
}

pub fn is_near(earlier: &Stretch, later: &Stretch) -> bool {
    (earlier.span.zip(later.span)).is_some_and(|(a, b)| b.0.duration_since(a.1) <= PAUSE)
}

/// `causes` is `None` for a stretch without the symptom. A spell lasts while one of its first causes does.
/// A stretch whose causes are not known fits any spell.
pub fn spells<Cause: PartialEq>(
    stretches: &[Stretch],
    mut causes: impl FnMut(usize) -> Option<Vec<Cause>>,
) -> Vec<Spell> {
    let mut spells: Vec<Spell> = Vec::new();
    let mut lasting: Vec<Cause> = Vec::new();
    for (place, stretch) in stretches.iter().enumerate() {
        let Some(mut present) = causes(place) else {
            continue;
        };
        let has_same_cause = present.is_empty()
            || lasting.is_empty()
            || present.iter().any(|cause| lasting.contains(cause));
        match (spells.last_mut()).filter(|spell| has_same_cause && is_near(&spell.sum, stretch)) {
            Some(spell) => {
                spell.places = *spell.places.start()..=place;
                spell.sum.extend(stretch);
                if !present.is_empty() {
                    present.retain(|cause| lasting.is_empty() || lasting.contains(cause));
                    lasting = present;
                }
            }
            None => {
                lasting = present;
                spells.push(Spell {
                    places: place..=place,
                    sum: stretch.clone(),
                    is_last: false,
                });
            }
        }
    }
    if let Some(spell) = spells.last_mut() {
        // A run's last interval may be too short to show anything.
        let after = &stretches[spell.places.end() + 1..];
        spell.is_last = after.len() <= 1
            && after
                .iter()
                .all(|last| last.length_ns < stretches[0].length_ns / 4);
    }
    spells
}

/// Spells of a symptom that has no cause to tell them apart.
pub fn spells_where(stretches: &[Stretch], mut shows: impl FnMut(&Stretch) -> bool) -> Vec<Spell> {
    spells::<()>(stretches, |place| shows(&stretches[place]).then(Vec::new))
}
