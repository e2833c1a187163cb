//! The three fields that `--blame` adds to a row.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;

use super::family::Family;
use crate::model::{self, Cause, SLEEP_KINDS};

#[derive(Serialize, JsonSchema)]
pub struct Blame<'a> {
    /// Who held the CPU during `runqueue_ns`, the largest share first. It adds up to that.
    waited_for: Vec<Share<'a>>,
    /// Who ended the sleep, blocked and iowait time. It adds up to those three.
    woken_by: Vec<Share<'a>>,
    /// The same time by kind of wait: futex, poll, timer, read_write, sync, child, page_fault and other.
    slept_on: BTreeMap<&'a str, u64>,
}

/// A process, or a `reason`. In a group's row it is a group, and has only `comm` or only `cgroup`.
/// With a `family` and no `pid`, it is the sum of that family's lesser culprits.
#[derive(Default, Serialize, JsonSchema)]
struct Share<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<Family<'a>>,
    /// throttled, idle, timer, interrupt, still_asleep or other.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    ns: u64,
}

impl<'a> Blame<'a> {
    pub fn new(blame: &'a model::Blame) -> Self {
        let stored =
            |shares: &'a model::Shares| shares.ranked().into_iter().map(Share::new).collect();
        Self {
            waited_for: stored(&blame.waited_for),
            woken_by: stored(&blame.woken_by),
            slept_on: SLEEP_KINDS.into_iter().zip(blame.slept_on).collect(),
        }
    }
}

impl<'a> Share<'a> {
    fn new((cause, ns): (&'a Cause, u64)) -> Self {
        match cause {
            Cause::Culprit {
                pid,
                comm,
                cgroup,
                family,
            } => Self {
                pid: pid.map(|pid| pid.0),
                comm: comm.as_deref(),
                cgroup: cgroup.as_deref(),
                family: family.as_ref().map(Family::new),
                reason: None,
                ns,
            },
            Cause::Reason(reason) => Self {
                reason: Some(reason.word()),
                ns,
                ..Self::default()
            },
        }
    }
}
