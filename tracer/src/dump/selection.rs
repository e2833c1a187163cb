//! The flags that a dump was written with.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::model;
use crate::text::quoted;

/// The flags that chose and shaped the rows. Empty when every process has a row.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, bound(deserialize = "'de: 'a"))]
#[schemars(!default)]
pub struct Selection<'a> {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pids: Vec<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tids: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<u32>,
    /// Rows are those of a command that tracer started. Its command line is not stored.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    command: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    cgroups: Vec<Text<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pods: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<Text<'a>>,
    /// Processes and threads that only slept have no rows, and are in no group.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub skip_idle: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) by: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sort: Option<Text<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top: Option<usize>,
}

impl<'a> Selection<'a> {
    /// The flags that name processes and threads. They add to one another.
    pub fn id_flags(&self) -> Vec<String> {
        let list = |flag: &str, ids: &[u32]| {
            let ids: Vec<_> = ids.iter().map(u32::to_string).collect();
            (!ids.is_empty()).then(|| format!("{flag} {}", ids.join(",")))
        };
        let flags = [
            list("-p", &self.pids),
            list("-t", &self.tids),
            list("--tree", self.tree.as_slice()),
            self.command.then(|| "-- COMMAND".into()),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn narrowing_flags(&self) -> Vec<String> {
        let cgroups = self.cgroups.iter().map(|path| ("-G", &**path));
        let pods = self.pods.iter().map(|pattern| ("--pod", &**pattern));
        let flags = cgroups
            .chain(pods)
            .chain(self.comm.as_deref().map(|regex| ("--comm", regex)));
        flags
            .map(|(flag, value)| format!("{flag} {}", quoted(value)))
            .collect()
    }

    pub fn new(selection: &'a model::Selection) -> Self {
        let path = |path: &'a String| if path.is_empty() { "/" } else { path.as_str() };
        Self {
            pids: selection.pids.iter().map(|pid| pid.0).collect(),
            tids: selection.tids.iter().map(|tid| tid.0).collect(),
            tree: selection.tree.map(|pid| pid.0),
            command: selection.command,
            cgroups: selection.cgroups.iter().map(path).map(Text::from).collect(),
            pods: selection.pods.iter().map(ToString::to_string).collect(),
            comm: selection.comm.as_ref().map(|regex| regex.as_str().into()),
            skip_idle: selection.skip_idle,
            by: selection.by.map(|by| by.word().into()),
            sort: selection.sort.map(|key| key.word().into()),
            top: selection.top,
        }
    }
}
