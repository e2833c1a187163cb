//! What a kubelet makes for a pod: cgroups, and links to the logs. For guests only.

use std::fs;

use crate::machine::{Cgroup, require_guest};

pub const LINKS: &str = "/var/log/containers";

/// A container of a pod that has no other. Its ids are made of one hex digit.
pub struct Container {
    pub id: String,
    /// The pod's cgroup.
    pub parent: String,
    link: String,
}

impl Container {
    /// `name` is `NAMESPACE/POD/CONTAINER`. It has no link yet.
    pub fn new(name: &str, digit: char) -> Self {
        require_guest();
        let [namespace, pod, container] = name.split('/').collect::<Vec<_>>()[..] else {
            panic!("{name}");
        };
        let id = digit.to_string().repeat(64);
        fs::create_dir_all(LINKS).unwrap();
        Self {
            parent: format!("/pod{}", &id[..32]),
            link: format!("{LINKS}/{pod}_{namespace}_{container}-{id}.log"),
            id,
        }
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.parent, self.id)
    }

    /// The container's own, and then the pod's.
    pub fn cgroups(&self) -> [Cgroup; 2] {
        let pod = Cgroup::create(&self.parent);
        [Cgroup::create(&self.path()), pod]
    }

    pub fn link(&self) {
        std::os::unix::fs::symlink("/var/log/pods/0.log", &self.link).unwrap();
    }

    pub fn unlink(&self) {
        let _ = fs::remove_file(&self.link);
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        self.unlink();
        let _ = fs::remove_dir(LINKS);
    }
}
