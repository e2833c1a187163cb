//! What held a row back: a CPU quota, or a shortage of memory.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::model::{self, MemoryLimit};

/// The CPU quota that throttled a row. It is left out if none did, or if its cgroup's files can't be read.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Quota<'a> {
    /// Where it is set: the row's own cgroup, or one above it.
    cgroup: Text<'a>,
    /// The CPU time that is allowed in each period.
    quota_ns: u64,
    period_ns: u64,
}

/// Why memory was short for a row that stalled. It is left out if no limit was reached and the host did not reclaim.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "'de: 'a"))]
pub struct Shortage<'a> {
    /// The cgroup whose limit was reached, if one was: the row's own for the memory controller, or one above it.
    cgroup: Option<Text<'a>>,
    limit_bytes: Option<u64>,
    /// Whether the host as a whole had to reclaim or to compact.
    on_host: bool,
    /// An estimate of the part of `read_bytes` that had been evicted before.
    refaulted_bytes: u64,
}

impl<'a> Quota<'a> {
    pub fn new(quota: &'a model::Quota) -> Self {
        Self {
            cgroup: Text::from(&quota.cgroup),
            quota_ns: quota.quota_ns,
            period_ns: quota.period_ns,
        }
    }

    pub(super) fn into_model(self) -> Arc<model::Quota> {
        Arc::new(model::Quota {
            cgroup: self.cgroup.into_name(),
            quota_ns: self.quota_ns,
            period_ns: self.period_ns,
        })
    }
}

impl<'a> Shortage<'a> {
    pub fn new(shortage: &'a model::Shortage) -> Self {
        let limit = shortage.limit.as_ref();
        Self {
            cgroup: limit.map(|limit| Text::from(&limit.cgroup)),
            limit_bytes: limit.map(|limit| limit.bytes),
            on_host: shortage.is_on_host,
            refaulted_bytes: shortage.refaulted_bytes,
        }
    }

    pub(super) fn into_model(self) -> Box<model::Shortage> {
        let limit = |(cgroup, bytes): (Text, u64)| MemoryLimit {
            cgroup: cgroup.into_name(),
            bytes,
        };
        Box::new(model::Shortage {
            limit: self.cgroup.zip(self.limit_bytes).map(limit),
            is_on_host: self.on_host,
            refaulted_bytes: self.refaulted_bytes,
        })
    }
}
