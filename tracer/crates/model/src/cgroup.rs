//! A process's cgroup, and the name that Kubernetes has for it.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;

use super::{Name, Placement, PodName};

/// It reads as its path. The pod takes no part in comparisons, since it may be learnt late.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub path: Name,
    pub pod: Option<PodName>,
}

impl Cgroup {
    /// The pod's name if it has one, or else the path.
    pub fn name(&self) -> &Name {
        self.pod.as_ref().map_or(&self.path, PodName::whole)
    }

    /// Such as `container shop/cart-0/redis` or `cgroup /system.slice`.
    pub fn title(&self) -> String {
        match &self.pod {
            Some(pod) => pod.title(),
            None => format!("cgroup {}", self.path),
        }
    }

    /// The title of the cgroup at `path`, which is `own` or one above it.
    pub fn title_above(own: Option<&Self>, path: &str) -> String {
        let uid = |path| Placement::of(Some(path)).pod_uid;
        match own.and_then(|own| Some((&*own.path, own.pod.as_ref()?))) {
            Some((own, pod)) if own == path => pod.title(),
            Some((own, pod)) if uid(path).is_some() && uid(path) == uid(own) => {
                match Placement::of(Some(path)).container_id {
                    Some(_) => pod.title(),
                    None => pod.without_container().title(),
                }
            }
            _ => format!("cgroup {path}"),
        }
    }
}

impl<T: Into<Name>> From<T> for Cgroup {
    fn from(path: T) -> Self {
        Self {
            path: path.into(),
            pod: None,
        }
    }
}

impl Deref for Cgroup {
    type Target = str;

    fn deref(&self) -> &str {
        &self.path
    }
}

impl fmt::Display for Cgroup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.path.fmt(f)
    }
}

impl PartialEq for Cgroup {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl Eq for Cgroup {}

impl Ord for Cgroup {
    fn cmp(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }
}

impl PartialOrd for Cgroup {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for Cgroup {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}
