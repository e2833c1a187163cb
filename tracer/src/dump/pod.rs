//! The names that go beside a cgroup's path.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::text::Text;
use crate::model::{Cgroup, Name, PodName};

/// For a type that has the fields itself, since `flatten` makes reading slow.
pub fn texts(pod: Option<&PodName>) -> [Option<Text<'_>>; 3] {
    PodName::parts(pod).map(|part| part.map(Text::from))
}

pub fn name(parts: [Option<Text>; 3]) -> Option<PodName> {
    PodName::of_parts(parts.each_ref().map(Option::as_deref))
}

pub fn cgroup(path: Option<Text>, parts: [Option<Text>; 3]) -> Option<Cgroup> {
    Some(Cgroup {
        path: path?.into_name(),
        pod: name(parts),
    })
}

/// Kubernetes's names. Each is left out where it is not known.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct PodNames {
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pod: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    container: Option<Name>,
}

impl PodNames {
    pub fn of(cgroup: Option<&Cgroup>) -> Self {
        let parts = PodName::parts(cgroup.and_then(|cgroup| cgroup.pod.as_ref()));
        let [namespace, pod, container] = parts.map(|part| part.map(Name::from));
        Self {
            namespace,
            pod,
            container,
        }
    }

    pub(super) fn onto(self, path: Option<Name>) -> Option<Cgroup> {
        let parts = [&self.namespace, &self.pod, &self.container];
        Some(Cgroup {
            path: path?,
            pod: PodName::of_parts(parts.map(Option::as_deref)),
        })
    }
}
