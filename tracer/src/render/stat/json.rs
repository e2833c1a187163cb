//! One line of JSON for each interval of `tracer stat`.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::metric::{self, Metric};
use crate::counter::Counts;
use crate::counter::measurement::{Measurement, ThreadCounts};
use crate::dump::Dump;
use crate::model::Origin;

#[derive(Serialize)]
pub struct Line<'a> {
    schema: u32,
    host: &'a str,
    boot_id: &'a str,
    run_id: &'a str,
    seq: u64,
    time: String,
    interval_ns: u128,
    #[serde(flatten)]
    figures: Figures<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    threads: Option<Vec<Thread<'a>>>,
    ledger: Option<Dump<'a>>,
    health: Health<'a>,
}

#[derive(Serialize)]
struct Figures<'a> {
    counters: BTreeMap<&'a str, Option<StoredCount>>,
    derived: BTreeMap<&'a str, Metric>,
}

/// A dump's count, with the marks that only `stat` needs.
#[derive(Serialize)]
struct StoredCount {
    value: u64,
    enabled_ns: u64,
    running_ns: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    user_only: bool,
}

#[derive(Serialize)]
struct Thread<'a> {
    tid: i32,
    pid: i32,
    comm: &'a str,
    exited: bool,
    partial: bool,
    #[serde(flatten)]
    figures: Figures<'a>,
}

#[derive(Serialize)]
struct Health<'a> {
    unavailable: BTreeMap<&'a str, String>,
}

impl<'a> Line<'a> {
    /// `ledger` is the same interval's dump, or the reason why there is none.
    pub fn new(
        sample: &'a Measurement,
        origin: &'a Origin,
        seq: u64,
        ledger: Result<Dump<'a>, &str>,
    ) -> Self {
        let thread = |row: &'a ThreadCounts| Thread {
            tid: row.task.tid,
            pid: row.task.pid,
            comm: &row.task.comm,
            exited: row.exited,
            partial: row.partial,
            figures: Figures::new(&row.counts, sample.length),
        };
        // Where the total has a reason of its own, that one stays.
        let rows = sample.threads.iter().flatten().flat_map(|row| &row.counts);
        let reasons = rows
            .chain(&sample.counts)
            .filter_map(|count| Some((count.name(), count.value().err()?.to_string())));
        let no_ledger = ledger
            .as_ref()
            .err()
            .map(|&reason| ("ledger", reason.to_owned()));
        Self {
            schema: 1,
            host: &origin.host,
            boot_id: &origin.boot_id,
            run_id: &origin.run_id,
            seq,
            time: format!("{:.3}", sample.end),
            interval_ns: sample.length.as_nanos(),
            figures: Figures::new(&sample.counts, sample.length),
            threads: sample
                .threads
                .as_ref()
                .map(|rows| rows.iter().map(thread).collect()),
            ledger: ledger.ok(),
            health: Health {
                unavailable: reasons.chain(no_ledger).collect(),
            },
        }
    }
}

impl<'a> Figures<'a> {
    fn new(counts: &'a Counts, length: Duration) -> Self {
        let counters = counts.iter().map(|count| {
            let measured = count.value().ok().map(|value| StoredCount {
                value,
                enabled_ns: count.reading().enabled_ns,
                running_ns: count.reading().running_ns,
                user_only: count.is_user_only(),
            });
            (count.name(), measured)
        });
        let derived = counts
            .iter()
            .filter_map(|count| Some((count.name(), metric::derive(count, counts, length)?)));
        Self {
            counters: counters.collect(),
            derived: derived.collect(),
        }
    }
}
