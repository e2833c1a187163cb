//! A stored dump may hold any number.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::analysis::ReportBuilder;
use crate::dump::Dump;
use crate::model::{Interval, Selection};

const SAMPLE: &str = include_str!("../../../../tests/data/schema-1.jsonl");
const TEN_YEARS_NS: u64 = 10 * 365 * 86_400 * 1_000_000_000;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn numbers_of_any_size_are_refused_or_summed(seed: u64, every in 1..40_u64, huge in prop::sample::select(vec![0, u32::MAX.into(), u64::MAX])) {
        let selection = Selection::default();
        let mut builder = ReportBuilder::new(&selection);
        let mut count = seed % every;
        let number = regex_lite::Regex::new(r#"_ns":\d+"#).unwrap();
        for line in SAMPLE.lines() {
            let line = number.replace_all(line, |old: &regex_lite::Captures| {
                count += 1;
                if count % every == 0 { format!("_ns\":{huge}") } else { old[0].to_owned() }
            });
            let dump = serde_json::from_str::<Dump>(&line).ok();
            if let Some(interval) = dump.and_then(|dump| dump.into_model(Vec::new(), |_| 0).ok()) {
                builder.add(Interval { end: Some(jiff::Timestamp::UNIX_EPOCH), ..interval });
            }
        }
        prop_assert!(builder.finish().total.length_ns <= TEN_YEARS_NS * SAMPLE.lines().count() as u64);
    }
}
