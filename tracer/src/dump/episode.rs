//! Episodes, as `why` writes them and as `run --slow` stores them.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::step::Path;
use super::who::{Whereabouts, Who};
use crate::model::slow::{self, Program};
use crate::model::{Name, explanation as model};

/// A request, or else a thread's work from one idle wait to the next.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(!default)]
pub struct Episode {
    /// When it began, in UTC.
    #[schemars(extend("format" = "date-time"))]
    time: Option<String>,
    /// The same, from the start of the run.
    offset_ns: u64,
    /// Only in a report over several hosts.
    #[serde(skip_serializing_if = "Option::is_none")]
    host: Option<Name>,
    #[serde(flatten)]
    who: Who,
    ns: u64,
    /// Whether its start or its end was not seen, so that it was longer.
    cut: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    request: bool,
    /// Only from `run --slow`, of a request over TCP. Its caller's host has the same for the call.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    /// Of a request that hangs: how many of its program's did then.
    #[serde(skip_serializing_if = "Option::is_none")]
    hung: Option<u64>,
    /// Whether it had not ended. It is then stored again later.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    ongoing: bool,
    /// Whether it may be just its thread's ordinary job. It then makes no finding.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    background: bool,
    /// Only from `why`.
    #[serde(skip_serializing_if = "Option::is_none")]
    usual_ns: Option<u64>,
    /// They add up to `ns`, and the most time comes first.
    paths: Vec<Path>,
}

/// One program's episodes that ended over the threshold, be they listed or not.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SlowCount {
    comm: Name,
    #[serde(flatten)]
    whereabouts: Whereabouts,
    count: u64,
    ns: u64,
}

impl Episode {
    pub fn new(episode: &model::Episode) -> Self {
        Self {
            time: episode.time.map(|time| format!("{time:.6}")),
            offset_ns: episode.start_ns,
            host: episode.host.clone(),
            who: Who::new(&episode.group),
            ns: episode.ns,
            cut: episode.is_cut,
            request: episode.is_request,
            id: episode.id.map(|id| id.to_string()),
            hung: Some(episode.hung).filter(|&count| count > 0),
            ongoing: episode.is_ongoing,
            background: episode.is_background,
            usual_ns: episode.usual_ns,
            paths: episode.paths.iter().map(Path::new).collect(),
        }
    }

    /// One that has no step tells nothing.
    pub fn into_model(self) -> Option<model::Episode> {
        let paths = Vec::from_iter(self.paths.into_iter().filter_map(Path::into_model));
        (!paths.is_empty()).then(|| model::Episode {
            start_ns: self.offset_ns,
            time: self.time.and_then(|time| time.parse::<Timestamp>().ok()),
            host: None,
            group: self.who.into_model(),
            ns: self.ns,
            is_cut: self.cut,
            is_request: self.request,
            id: self.id.and_then(|id| id.parse().ok()),
            hung: self.hung.unwrap_or(0),
            is_ongoing: self.ongoing,
            is_background: self.background,
            paths,
            usual_ns: self.usual_ns,
            lanes: Vec::new(),
        })
    }
}

impl SlowCount {
    pub(super) fn new(((comm, cgroup), count): (&Program, &slow::SlowCount)) -> Self {
        Self {
            comm: comm.clone(),
            whereabouts: Whereabouts::new(cgroup.as_ref()),
            count: count.count,
            ns: count.ns,
        }
    }

    pub(super) fn into_model(self) -> (Program, slow::SlowCount) {
        let Self {
            comm,
            whereabouts,
            count,
            ns,
        } = self;
        (
            (comm, whereabouts.into_model()),
            slow::SlowCount { count, ns },
        )
    }
}
