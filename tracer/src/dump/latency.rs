//! A histogram in a dump.

use std::borrow::Cow;
use std::fmt;

use schemars::JsonSchema;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::Histogram;

/// tracer itself writes 256 at most.
const MAX_BUCKETS: usize = 1024;

/// How long threads waited for a CPU. A wait counts in the interval in which it ends.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Latency<'a> {
    #[serde(skip_deserializing)]
    #[schemars(!skip_deserializing)]
    count: u64,
    /// The longest wait, exactly.
    max_ns: u64,
    /// `[exclusive upper bound in ns, count]` for each bucket that isn't empty. Not cumulative.
    #[schemars(with = "Vec<(u64, u64)>")]
    buckets: Buckets<'a>,
}

impl<'a> Latency<'a> {
    pub fn new(histogram: &'a Histogram) -> Self {
        Self {
            count: histogram.count(),
            max_ns: histogram.max_ns,
            buckets: Buckets::new(histogram),
        }
    }

    pub fn into_model(self) -> Histogram {
        let mut histogram = self.buckets.0.into_owned();
        histogram.max_ns = self.max_ns;
        histogram
    }
}

#[derive(Default)]
pub struct Buckets<'a>(Cow<'a, Histogram>);

impl<'a> Buckets<'a> {
    pub fn new(histogram: &'a Histogram) -> Self {
        Self(Cow::Borrowed(histogram))
    }

    pub fn pairs(&self) -> &[(u64, u64)] {
        self.0.buckets()
    }
}

impl Serialize for Buckets<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.buckets().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Buckets<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Buckets<'_> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a list of buckets")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut buckets: A) -> Result<Self, A::Error> {
        while let Some((bound_ns, count)) = buckets.next_element()? {
            self.0.to_mut().add_bucket(bound_ns, count);
            if self.0.buckets().len() > MAX_BUCKETS {
                return Err(A::Error::custom(format!("over {MAX_BUCKETS} buckets")));
            }
        }
        Ok(self)
    }
}
