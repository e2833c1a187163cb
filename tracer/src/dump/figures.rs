//! A row's figures in a dump. Both their JSON and their schema come from the field table.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::blame::Blame;
use crate::model::{self, Field};

/// How long threads waited for a CPU. A wait counts in the interval in which it ends.
#[derive(serde::Serialize, JsonSchema)]
struct Latency<'a> {
    count: u64,
    /// The longest wait, exactly.
    max_ns: u64,
    /// `[exclusive upper bound in ns, count]` for each bucket that isn't empty. Not cumulative.
    buckets: &'a [(u64, u64)],
}

#[derive(serde::Serialize, JsonSchema)]
pub struct Count {
    /// Already scaled for multiplexing.
    value: u64,
    enabled_ns: u64,
    running_ns: u64,
}

/// Counters by name.
pub fn counters(counters: &model::Counters) -> BTreeMap<&str, Option<Count>> {
    let stored = |count: model::Count| {
        (!count.never_ran()).then_some(Count {
            value: count.value,
            enabled_ns: count.enabled_ns,
            running_ns: count.running_ns,
        })
    };
    let named = counters
        .iter()
        .map(|(name, count)| (&**name, count.and_then(stored)));
    named.collect()
}

#[derive(serde::Serialize, JsonSchema)]
pub struct Figures<'a> {
    #[serde(flatten)]
    ledger: Ledger<'a>,
    /// With `-e`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counters: BTreeMap<&'a str, Option<Count>>,
    #[serde(flatten)]
    blame: Option<Blame<'a>>,
}

impl<'a> Figures<'a> {
    pub fn new(figures: &'a model::Figures) -> Self {
        Self {
            ledger: Ledger(figures),
            counters: counters(&figures.counters),
            blame: figures.blame.as_deref().map(Blame::new),
        }
    }
}

struct Ledger<'a>(&'a model::Figures);

impl Serialize for Ledger<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(figures) = self;
        let mut map = serializer.serialize_map(None)?;
        for field in Field::ALL {
            map.serialize_entry(field.name(), &figures.get(field))?;
        }
        let latency = figures.get(Field::Runqueue).map(|_| Latency {
            count: figures.latency.count(),
            max_ns: figures.latency.max_ns,
            buckets: figures.latency.buckets(),
        });
        map.serialize_entry("runqueue_latency", &latency)?;
        map.end()
    }
}

impl JsonSchema for Ledger<'_> {
    fn schema_name() -> Cow<'static, str> {
        "Ledger".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut properties = serde_json::Map::new();
        for field in Field::ALL {
            let mut schema = generator.subschema_for::<Option<u64>>();
            schema.insert("description".into(), field.help().into());
            properties.insert(field.name().into(), schema.into());
        }
        let latency = generator.subschema_for::<Option<Latency>>();
        properties.insert("runqueue_latency".into(), latency.into());
        let required: Vec<_> = properties.keys().cloned().collect();
        json_schema!({"type": "object", "properties": properties, "required": required})
    }
}
