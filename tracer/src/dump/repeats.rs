//! Reads a dump's processes. Most only sleep, and have the same text as in the dump before, so their rows are copied and not decoded again.

use std::cell::RefCell;
use std::collections::VecDeque;

use serde::de::IgnoredAny;

use super::list::{MAX_ROWS, Single};
use super::rows::Process;
use crate::model;

/// As tracer writes it.
const OPENING: &str = r#""processes":["#;
/// How much text a thread remembers.
const MAX_BYTES: usize = 8 << 20;

struct Sleeper {
    text: String,
    row: model::Process,
}

thread_local! {
    /// Those of the last dump that this thread read, in its order.
    static SLEEPERS: RefCell<VecDeque<Box<Sleeper>>> = RefCell::default();
}

/// A dump's text with no processes in its list, and their rows, of boot 0.
/// `None` for a list that tracer would not have written, which is left to the reader of the whole dump.
pub fn take_processes(dump: &str) -> Option<(String, Vec<model::Process>)> {
    let (head, mut rest) = dump.split_at(dump.find(OPENING)? + OPENING.len());
    // This holds only if the list is at the top level.
    serde_json::from_str::<IgnoredAny>(&format!("{head}]}}")).ok()?;
    let mut earlier = SLEEPERS.take();
    let (mut rows, mut sleepers, mut bytes) = (Vec::new(), VecDeque::new(), 0);
    rows.reserve(earlier.len() * 5 / 4);
    loop {
        let known = earlier.pop_front_if(|it| rest.starts_with(&it.text));
        let length = match &known {
            Some(sleeper) => {
                rows.push(sleeper.row.clone());
                sleeper.text.len()
            }
            None => {
                let (row, length) = decode(rest)?;
                while (earlier.pop_front_if(|it| it.row.key.pid <= row.key.pid)).is_some() {}
                rows.push(row);
                length
            }
        };
        let (text, row);
        ((text, rest), row) = (rest.split_at(length), rows.last()?);
        if bytes < MAX_BYTES && (known.is_some() || row.figures.only_slept()) {
            let new = || {
                Box::new(Sleeper {
                    text: text.into(),
                    row: row.clone(),
                })
            };
            sleepers.push_back(known.unwrap_or_else(new));
            bytes += length;
        }
        match rest.strip_prefix(',') {
            Some(more) if rows.len() < MAX_ROWS => rest = more,
            _ => break,
        }
    }
    SLEEPERS.set(sleepers);
    rest.starts_with(']').then(|| ([head, rest].concat(), rows))
}

/// The row that a text starts with, and its length.
fn decode(text: &str) -> Option<(model::Process, usize)> {
    let mut rows = serde_json::Deserializer::from_str(text).into_iter();
    let Single::<Process>(row) = rows.next()?.ok()?;
    (row.host.is_none()).then(|| (row.into_model(0), rows.byte_offset()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::model::Field;

    #[test]
    fn a_list_below_the_top_level_or_with_no_end_is_left_alone() {
        assert!(take_processes(r#"{"x":{"processes":[{"pid":1}]},"processes":[]}"#).is_none());
        assert!(take_processes(r#"{"processes":[{"pid":1},]}"#).is_none());
        assert!(take_processes(r#"{"processes":[{"pid":1}"#).is_none());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_dump_has_its_own_rows_whatever_came_before(
            dumps in prop::collection::vec(prop::collection::vec((0..6u32, 0..2u64, 1..3u64), 1..8), 1..6)
        ) {
            for written in dumps {
                let row = |(pid, run, sleep): &(u32, u64, u64)| {
                    let alive = run + sleep;
                    format!(r#"{{"pid":{pid},"alive_ns":{alive},"run_ns":{run},"sleep_ns":{sleep}}}"#)
                };
                let list = Vec::from_iter(written.iter().map(row)).join(",");
                let (rest, rows) = take_processes(&format!(r#"{{"a":1,"processes":[{list}],"b":2}}"#)).unwrap();
                let read = rows.iter().map(|it| (it.key.pid.0, it.figures.or_zero(Field::Run), it.figures.or_zero(Field::Sleep)));
                prop_assert_eq!(Vec::from_iter(read), written);
                prop_assert_eq!(rest, r#"{"a":1,"processes":[],"b":2}"#);
            }
        }
    }
}
