//! A row's figures in a dump. Writing, reading and the schema all go by the field table.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, MapAccess};
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use super::blame::Blame;
use super::latency::Latency;
use super::text::Text;
use crate::model::{self, Field};

const MAX_COUNTERS: usize = 256;
const LATENCY: &str = "runqueue_latency";

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ScaledCount {
    /// Already scaled for multiplexing.
    value: u64,
    enabled_ns: u64,
    running_ns: u64,
}

pub type Counters<'a> = BTreeMap<Text<'a>, Option<ScaledCount>>;

pub fn counters(counters: &model::Counters) -> Counters<'_> {
    let stored = |count: model::ScaledCount| {
        (!count.never_ran()).then_some(ScaledCount {
            value: count.value,
            enabled_ns: count.enabled_ns,
            running_ns: count.running_ns,
        })
    };
    let named = counters
        .iter()
        .map(|(name, count)| (name.into(), count.and_then(stored)));
    named.collect()
}

pub fn counters_into_model(counters: Counters) -> model::Counters {
    let count = |count: ScaledCount| model::ScaledCount {
        value: count.value,
        enabled_ns: count.enabled_ns,
        running_ns: count.running_ns,
    };
    let named = counters
        .into_iter()
        .map(|(name, stored)| (name.into_name(), stored.map(count)));
    named.collect()
}

#[derive(Default, Serialize, JsonSchema)]
pub struct Figures<'a> {
    #[serde(flatten)]
    ledger: Fields<'a>,
    /// Of processes and groups: the memory that is resident at the end. A process that has exited has the most that it ever had.
    /// In a report it is the largest of any interval.
    #[serde(skip_serializing_if = "Option::is_none")]
    rss_bytes: Option<u64>,
    /// With `-e`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    counters: Counters<'a>,
    #[serde(flatten)]
    blame: Option<Box<Blame<'a>>>,
}

impl<'a> Figures<'a> {
    pub fn new(figures: &'a model::Figures) -> Self {
        Self {
            ledger: Fields(Cow::Borrowed(figures)),
            rss_bytes: figures.rss_bytes,
            counters: counters(&figures.counters),
            blame: figures.blame.as_deref().map(Blame::new).map(Box::new),
        }
    }

    pub fn into_model(self) -> model::Figures {
        self.ledger.0.into_owned()
    }
}

/// Takes the figures from among a row's entries. One that is not there is missing.
pub struct FiguresReader {
    values: [Option<u64>; Field::ALL.len()],
    details: model::Figures,
}

impl Default for FiguresReader {
    fn default() -> Self {
        Self {
            values: [None; _],
            details: model::Figures::default(),
        }
    }
}

impl FiguresReader {
    /// Reads the next value if `key` is a figure's, and returns whether it is.
    pub fn read<'de, A: MapAccess<'de>>(
        &mut self,
        key: &str,
        map: &mut A,
    ) -> Result<bool, A::Error> {
        if let Some(field) = Field::named(key) {
            self.values[field as usize] = map.next_value()?;
            return Ok(true);
        }
        match key {
            LATENCY => {
                let latency: Option<Latency> = map.next_value()?;
                self.details.latency = latency.map(Latency::into_model).unwrap_or_default();
            }
            "rss_bytes" => self.details.rss_bytes = map.next_value()?,
            "counters" => {
                let counters = map.next_value::<Option<Counters>>()?.unwrap_or_default();
                if counters.len() > MAX_COUNTERS {
                    return Err(A::Error::custom(format!("over {MAX_COUNTERS} counters")));
                }
                self.details.counters = counters_into_model(counters);
            }
            _ => return Blame::read(key, map, &mut self.details.blame),
        }
        Ok(true)
    }

    pub fn finish<'a>(mut self) -> Figures<'a> {
        for (field, value) in Field::ALL.into_iter().zip(self.values) {
            self.details.add_to(field, value);
        }
        Figures {
            ledger: Fields(Cow::Owned(self.details)),
            ..Figures::default()
        }
    }
}

#[derive(Default)]
struct Fields<'a>(Cow<'a, model::Figures>);

impl Serialize for Fields<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(figures) = self;
        let mut map = serializer.serialize_map(None)?;
        for field in Field::ALL {
            map.serialize_entry(field.name(), &figures.get(field))?;
        }
        let latency = figures
            .get(Field::Runqueue)
            .map(|_| Latency::new(&figures.latency));
        map.serialize_entry(LATENCY, &latency)?;
        map.end()
    }
}

impl JsonSchema for Fields<'_> {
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
        properties.insert(LATENCY.into(), latency.into());
        let required = Vec::from_iter(properties.keys().cloned());
        json_schema!({"type": "object", "properties": properties, "required": required})
    }
}
