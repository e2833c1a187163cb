//! The few fields that place a dump in time, read without its rows.

use std::fmt;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserializer;
use serde::de::{Error, IgnoredAny, MapAccess, Visitor};

use super::records::bare;
use crate::dump::Text;

const SCHEMA: u64 = 1;

#[derive(Clone, Debug)]
pub struct Head {
    /// Missing if it comes after the other fields, where tracer never puts it.
    pub host: Option<String>,
    pub run: String,
    pub seq: u64,
    pub end: Timestamp,
}

/// Unlike damage, this ends the reading: the rest of the file is no more readable.
#[derive(Debug, thiserror::Error)]
#[error("it has schema {0}, which is newer than this tracer's {SCHEMA}: upgrade tracer")]
pub struct NewerSchema(u64);

#[derive(Default)]
struct Fields {
    schema: Option<u64>,
    host: Option<String>,
    run: Option<String>,
    seq: Option<u64>,
    time: Option<String>,
}

impl Fields {
    fn is_full(&self) -> bool {
        self.schema.is_some() && self.run.is_some() && self.seq.is_some() && self.time.is_some()
    }
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a dump")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<Text>()? {
            match &*key {
                "schema" => self.schema = map.next_value()?,
                "host" => self.host = map.next_value()?,
                "run_id" => self.run = map.next_value()?,
                "seq" => self.seq = map.next_value()?,
                "time" => self.time = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
            if self.is_full() {
                // An error is the only way to leave the rest unread.
                return Err(A::Error::custom("enough"));
            }
        }
        Ok(())
    }
}

impl Head {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut fields = Fields::default();
        let outcome = serde_json::Deserializer::from_slice(bare(text)).deserialize_map(&mut fields);
        if let Some(schema) = fields.schema.filter(|&schema| schema > SCHEMA) {
            return Err(NewerSchema(schema).into());
        }
        if !fields.is_full() {
            outcome?;
        }
        ensure!(
            fields.schema == Some(SCHEMA),
            "it has no `\"schema\": {SCHEMA}`"
        );
        let time = fields.time.context("it has no `time`")?;
        Ok(Self {
            host: fields.host,
            run: fields.run.context("it has no `run_id`")?,
            seq: fields.seq.context("it has no `seq`")?,
            end: time
                .parse()
                .context("its `time` is not as in 2026-12-25T10:00:01Z")?,
        })
    }

    /// Whether it comes at or after `earlier` in one run.
    pub fn follows(&self, earlier: &Self) -> bool {
        self.run == earlier.run && self.seq >= earlier.seq && self.end >= earlier.end
    }
}
