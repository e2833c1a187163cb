//! What `tracer stat` prints.

pub mod json;
pub mod table;

use std::collections::BTreeMap;

use crate::counter::Counts;

/// The names of the events that have no value, by reason.
pub fn missing(counts: &Counts) -> BTreeMap<String, Vec<&str>> {
    let mut missing: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for count in counts {
        if let Err(reason) = count.value() {
            missing
                .entry(reason.to_string())
                .or_default()
                .push(count.name());
        }
    }
    missing
}
