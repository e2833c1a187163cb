//! A row as a dump has it. One type serves processes, threads and groups, since they share figures.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::de::{Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::model::{
    self, Cause, Field, Figures, Histogram, Name, Pid, Reason, SLEEP_KINDS, Shares, Tie,
};

/// The writer's buckets are an octave wide, so it has 64 at most.
const MAX_BUCKETS: usize = 1024;
const MAX_COUNTERS: usize = 256;
/// More than fit in the longest dump, if each has the figures that tracer writes.
const MAX_ROWS: usize = 650_000;

/// A string that is copied only if it has an escape.
#[derive(Default, Deserialize)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Text<'_> {
    pub fn name(&self) -> Name {
        Name::from(&*self.0)
    }
}

#[derive(Default)]
pub struct Row<'a> {
    pub host: Option<Text<'a>>,
    pub pid: u32,
    pub tid: u32,
    pub ppid: u32,
    pub start_us: u64,
    /// A `comm`, or a group's `key`.
    pub name: Text<'a>,
    pub cgroup: Option<Text<'a>>,
    pub family: Option<model::Family>,
    pub quota: Option<Arc<model::Quota>>,
    pub exited: bool,
    pub process_count: u32,
    pub thread_count: u32,
    pub threads_started: Option<u32>,
    pub state: Text<'a>,
    pub state_ns: u64,
    pub state_estimated: bool,
    pub figures: Figures,
}

#[derive(Deserialize)]
struct Latency {
    max_ns: u64,
    buckets: Buckets,
}

struct Buckets(Histogram);

#[derive(Deserialize)]
struct Share<'a> {
    pid: Option<u32>,
    #[serde(borrow)]
    comm: Option<Text<'a>>,
    cgroup: Option<Text<'a>>,
    family: Option<Family<'a>>,
    reason: Option<Text<'a>>,
    ns: u64,
}

#[derive(Deserialize)]
struct Family<'a> {
    pid: u32,
    comm: Option<Name>,
    #[serde(borrow)]
    tie: Text<'a>,
}

impl Family<'_> {
    /// A tie that a later release adds is no tie.
    fn into_model(self) -> Option<model::Family> {
        Some(model::Family {
            pid: Pid(self.pid),
            tie: Tie::ALL.into_iter().find(|tie| tie.word() == self.tie.0)?,
            comm: self.comm,
        })
    }
}

#[derive(Deserialize)]
struct Quota {
    cgroup: Name,
    quota_ns: u64,
    period_ns: u64,
}

impl Quota {
    fn into_model(self) -> Arc<model::Quota> {
        Arc::new(model::Quota {
            cgroup: self.cgroup,
            quota_ns: self.quota_ns,
            period_ns: self.period_ns,
        })
    }
}

#[derive(Deserialize)]
struct Count {
    value: u64,
    enabled_ns: u64,
    running_ns: u64,
}

#[derive(Default, Deserialize)]
pub struct Counters(BTreeMap<Name, Option<Count>>);

impl Counters {
    pub fn into_model(self) -> model::Counters {
        let count = |count: Count| model::Count {
            value: count.value,
            enabled_ns: count.enabled_ns,
            running_ns: count.running_ns,
        };
        self.0
            .into_iter()
            .map(|(name, stored)| (name, stored.map(count)))
            .collect()
    }
}

fn shares(stored: Option<Vec<Share>>) -> Shares {
    let mut shares = Shares::default();
    for share in stored.into_iter().flatten() {
        let cause = match share.reason {
            Some(Text(word)) => {
                let known = Reason::ALL.into_iter().find(|reason| reason.word() == word);
                Cause::Reason(known.unwrap_or(Reason::Other))
            }
            None => Cause::Culprit {
                pid: share.pid.map(Pid),
                comm: share.comm.as_ref().map(Text::name),
                cgroup: share.cgroup.as_ref().map(Text::name),
                family: share.family.and_then(Family::into_model),
            },
        };
        shares.credit(cause, share.ns);
    }
    shares
}

impl<'de: 'a, 'a> Deserialize<'de> for Row<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(RowVisitor)
    }
}

/// A list of rows. Empty ones take little room in a file and much in memory, so they are counted.
pub struct Rows<'a>(pub Vec<Row<'a>>);

impl<'de: 'a, 'a> Deserialize<'de> for Rows<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Rows(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Rows<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Some(row) = rows.next_element()? {
            if self.0.len() == MAX_ROWS {
                return Err(A::Error::custom(format!(
                    "over the limit of {MAX_ROWS} rows"
                )));
            }
            self.0.push(row);
        }
        self.0.shrink_to_fit();
        Ok(self)
    }
}

struct RowVisitor;

impl<'de> Visitor<'de> for RowVisitor {
    type Value = Row<'de>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Row<'de>, A::Error> {
        let mut row = Row::default();
        let mut values = [None; Field::ALL.len()];
        while let Some(Text(key)) = map.next_key()? {
            if let Some(field) = Field::named(&key) {
                values[field as usize] = map.next_value()?;
                continue;
            }
            match &*key {
                "host" => row.host = map.next_value()?,
                "pid" => row.pid = map.next_value()?,
                "tid" => row.tid = map.next_value()?,
                "ppid" => row.ppid = map.next_value()?,
                "start_us" => row.start_us = map.next_value()?,
                "comm" | "key" => row.name = map.next_value()?,
                "cgroup" => row.cgroup = map.next_value()?,
                "family" => {
                    row.family = map.next_value::<Option<_>>()?.and_then(Family::into_model)
                }
                "quota" => row.quota = map.next_value::<Option<_>>()?.map(Quota::into_model),
                "exited" => row.exited = map.next_value()?,
                "process_count" => row.process_count = map.next_value()?,
                "thread_count" => row.thread_count = map.next_value()?,
                "threads_started" => row.threads_started = map.next_value()?,
                "state" => row.state = map.next_value()?,
                "state_ns" => row.state_ns = map.next_value()?,
                "state_estimated" => row.state_estimated = map.next_value()?,
                other => read_detail(other, &mut map, &mut row.figures)?,
            }
        }
        for (field, value) in Field::ALL.into_iter().zip(values) {
            row.figures.add_to(field, value);
        }
        Ok(row)
    }
}

/// Reads a figure that is more than one number, or skips a field that isn't known.
fn read_detail<'de, A: MapAccess<'de>>(
    key: &str,
    map: &mut A,
    figures: &mut Figures,
) -> Result<(), A::Error> {
    match key {
        "runqueue_latency" => {
            if let Some(Latency { max_ns, buckets }) = map.next_value()? {
                figures.latency = buckets.0;
                figures.latency.max_ns = max_ns;
            }
        }
        "counters" => {
            let counters: Option<Counters> = map.next_value()?;
            figures.counters = counters.unwrap_or_default().into_model();
            if figures.counters.len() > MAX_COUNTERS {
                return Err(A::Error::custom(format!("over {MAX_COUNTERS} counters")));
            }
        }
        "waited_for" => {
            figures.blame.get_or_insert_default().waited_for = shares(map.next_value()?)
        }
        "woken_by" => figures.blame.get_or_insert_default().woken_by = shares(map.next_value()?),
        "slept_on" => {
            let slept_on = &mut figures.blame.get_or_insert_default().slept_on;
            let stored: Option<BTreeMap<Name, u64>> = map.next_value()?;
            for (kind, ns) in stored.into_iter().flatten() {
                // The first kind is `other`.
                let at = SLEEP_KINDS
                    .iter()
                    .position(|known| **known == *kind)
                    .unwrap_or(0);
                slept_on[at] = slept_on[at].saturating_add(ns);
            }
        }
        _ => drop(map.next_value::<IgnoredAny>()?),
    }
    Ok(())
}

impl<'de> Deserialize<'de> for Buckets {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Histogram::default()))
    }
}

impl<'de> Visitor<'de> for Buckets {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of buckets")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut buckets: A) -> Result<Self, A::Error> {
        while let Some((bound_ns, count)) = buckets.next_element()? {
            self.0.add_bucket(bound_ns, count);
            if self.0.buckets().len() > MAX_BUCKETS {
                return Err(A::Error::custom(format!("over {MAX_BUCKETS} buckets")));
            }
        }
        Ok(self)
    }
}
