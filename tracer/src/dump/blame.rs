//! The three fields that `--blame` adds to a row.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::de::MapAccess;
use serde::{Deserialize, Serialize};

use super::family::Family;
use super::pod;
use super::text::Text;
use crate::model::{self, Cause, Pid, Reason, SLEEP_KINDS, Shares};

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
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(bound(deserialize = "'de: 'a"))]
struct Share<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    family: Option<Family<'a>>,
    /// throttled, idle, timer, interrupt, still_asleep or other.
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<Text<'a>>,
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

    /// Reads the next value if `key` is one of the three, and returns whether it is.
    pub fn read<'de, A: MapAccess<'de>>(
        key: &str,
        map: &mut A,
        blame: &mut Option<Box<model::Blame>>,
    ) -> Result<bool, A::Error> {
        let shares = |stored: Option<Vec<Share>>| {
            let mut shares = Shares::default();
            for share in stored.into_iter().flatten() {
                let ns = share.ns;
                shares.credit(share.into_cause(), ns);
            }
            shares
        };
        match key {
            "waited_for" => blame.get_or_insert_default().waited_for = shares(map.next_value()?),
            "woken_by" => blame.get_or_insert_default().woken_by = shares(map.next_value()?),
            "slept_on" => {
                let slept_on = &mut blame.get_or_insert_default().slept_on;
                let stored: Option<BTreeMap<Text, u64>> = map.next_value()?;
                for (kind, ns) in stored.into_iter().flatten() {
                    // A kind that a later release adds counts as the first, `other`.
                    let at = SLEEP_KINDS
                        .iter()
                        .position(|known| **known == *kind)
                        .unwrap_or(0);
                    slept_on[at] = slept_on[at].saturating_add(ns);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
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
            } => {
                let [namespace, pod, container] =
                    pod::texts(cgroup.as_ref().and_then(|it| it.pod.as_ref()));
                Self {
                    pid: pid.map(|pid| pid.0),
                    comm: comm.as_ref().map(Text::from),
                    cgroup: cgroup.as_deref().map(Text::from),
                    namespace,
                    pod,
                    container,
                    family: family.as_ref().map(Family::new),
                    reason: None,
                    ns,
                }
            }
            Cause::Reason(reason) => Self {
                reason: Some(reason.word().into()),
                ns,
                ..Self::default()
            },
        }
    }

    fn into_cause(self) -> Cause {
        match self.reason {
            Some(word) => {
                let known = Reason::ALL
                    .into_iter()
                    .find(|reason| reason.word() == &*word);
                Cause::Reason(known.unwrap_or(Reason::Other))
            }
            None => Cause::Culprit {
                pid: self.pid.map(Pid),
                comm: self.comm.map(Text::into_name),
                cgroup: pod::cgroup(self.cgroup, [self.namespace, self.pod, self.container]),
                family: self.family.and_then(Family::into_model),
            },
        }
    }
}
