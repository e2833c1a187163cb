//! Turns the text of dumps into intervals, and notes what a report must say of them.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::head::Head;
use super::records::bare;
use crate::dump::{self, Dump};
use crate::model::{Interval, Name};

const MAX_SELECTIONS: usize = 8;

/// A number for each host and boot id, in the order in which they came.
pub type Boots = HashMap<(Name, Name), u32>;

/// A dump that has been decoded, but not yet noted.
pub struct Decoded {
    interval: Interval,
    top: Option<u64>,
    lacks_idle: bool,
    flags: String,
    unbalanced: u64,
}

impl Decoded {
    fn new(text: &[u8], head: &Head, number: impl FnOnce((Name, Name)) -> u32) -> Result<Self> {
        let text = str::from_utf8(bare(text))?;
        let (rest, processes) = dump::take_processes(text).unzip();
        let dump: Dump = match rest.as_deref().map(serde_json::from_str) {
            Some(Ok(dump)) => dump,
            // An error gives its column in the whole text.
            _ => serde_json::from_str(text)?,
        };
        let (top, lacks_idle) = (dump.selection.top, dump.selection.skip_idle);
        let flags = [dump.selection.id_flags(), dump.selection.narrowing_flags()]
            .concat()
            .join(" ");
        let mut interval = dump.into_model(processes.unwrap_or_default(), |origin| {
            number((origin.host.clone(), origin.boot_id.clone()))
        })?;
        interval.origin.run_id = head.run.as_str().into();
        (interval.seq, interval.end) = (head.seq, Some(head.end));
        Ok(Self {
            top: top.map(|top| top as u64),
            lacks_idle,
            flags,
            unbalanced: interval.figures().filter(|row| !row.adds_up()).count() as u64,
            interval,
        })
    }

    /// Decodes a dump out of turn. `None` if it is damaged, or if its boot has no number yet: only its turn can give one.
    pub fn of_known_boot(text: &[u8], head: &Head, boots: &Boots) -> Option<Self> {
        let mut number = None;
        let decoded = Self::new(text, head, |boot| {
            number = boots.get(&boot).copied();
            number.unwrap_or_default()
        });
        number.and(decoded.ok())
    }
}

#[derive(Default)]
pub struct Decoder {
    boots: Arc<Boots>,
    /// The smallest `--top` that a dump was written with.
    pub top: Option<u64>,
    /// Whether any was written with `--skip-idle`.
    pub lacks_idle: bool,
    pub selections: std::collections::BTreeSet<String>,
    /// How many rows had states that don't add up.
    pub unbalanced: u64,
}

impl Decoder {
    pub fn boots(&self) -> &Arc<Boots> {
        &self.boots
    }

    pub fn decode(&mut self, text: &[u8], head: &Head) -> Result<Interval> {
        let decoded = Decoded::new(text, head, |boot| self.number(boot))?;
        Ok(self.note(decoded))
    }

    pub fn note(&mut self, dump: Decoded) -> Interval {
        self.top = self.top.into_iter().chain(dump.top).min();
        self.lacks_idle |= dump.lacks_idle;
        if !dump.flags.is_empty() && self.selections.len() < MAX_SELECTIONS {
            self.selections.insert(dump.flags);
        }
        self.unbalanced += dump.unbalanced;
        dump.interval
    }

    fn number(&mut self, boot: (Name, Name)) -> u32 {
        let next = self.boots.len() as u32;
        self.boots.get(&boot).copied().unwrap_or_else(|| {
            Arc::make_mut(&mut self.boots).insert(boot, next);
            next
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;
    use crate::model;
    use crate::text::json;

    const SAMPLE: &str = include_str!("../../../../tests/data/schema-1.jsonl");

    fn decode(text: &[u8]) -> Result<Interval> {
        Decoder::default().decode(text, &Head::parse(text)?)
    }

    #[test]
    fn every_field_of_the_sample_is_read_as_it_was_written() {
        let selection = model::Selection {
            threads: true,
            command: true,
            ..Default::default()
        };
        for line in SAMPLE.lines() {
            let mut again = Vec::new();
            let interval = decode(line.as_bytes()).unwrap();
            json::write_line(&mut again, &Dump::new(&interval, None, &selection)).unwrap();
            let [old, new] = [line.as_bytes(), &again]
                .map(|text| serde_json::from_slice::<Value>(text).unwrap());
            assert_holds(&new, &old);
            let later = [
                &new["processes"][0]["read_bytes"],
                &new["cpus"][0]["steal_ns"],
            ];
            let reasons = &new["health"]["unavailable"];
            assert_eq!(
                later.map(Value::is_null),
                ["read_bytes", "steal_ns"].map(|name| reasons[name].is_string())
            );
        }
    }

    #[test]
    fn a_flood_of_empty_steps_is_refused() {
        let with_steps = |count| {
            let steps = vec!["{}"; count].join(",");
            let slow = format!(r#""slow":[{{"paths":[{{"ns":1,"steps":[{steps}]}}]}}],"cpus""#);
            let line = SAMPLE.lines().next().unwrap();
            decode(line.replacen(r#""cpus""#, &slow, 1).as_bytes())
        };
        assert!(with_steps(3).is_ok());
        let error = with_steps(700_000).unwrap_err().to_string();
        assert!(error.contains("over the limit of 650000"), "{error}");
    }

    /// What `new` has besides must be null, or the reason for that.
    fn assert_holds(new: &Value, old: &Value) {
        match (new, old) {
            (Value::Object(new), Value::Object(old)) => {
                (old.iter()).for_each(|(key, value)| assert_holds(&new[key], value));
                let mut added = new.iter().filter(|(key, _)| !old.contains_key(*key));
                assert!(added.all(|(_, value)| value.is_null() || value.is_string()));
            }
            (Value::Array(new), Value::Array(old)) if new.len() == old.len() => {
                std::iter::zip(new, old).for_each(|(new, old)| assert_holds(new, old));
            }
            _ => assert_eq!(new, old),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_dump_that_is_cut_short_is_never_taken_for_whole(at: prop::sample::Index) {
            let line = SAMPLE.lines().next().unwrap().as_bytes();
            prop_assert!(decode(&line[..at.index(line.len())]).is_err());
        }
    }
}
