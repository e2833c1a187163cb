//! Turns cgroups' ids into paths, from the names that the hooks record.

use std::collections::HashMap;
use std::ffi::CStr;

use aya::maps::MapData;
use tracer_common::abi::CgroupName;

use super::pods::Pods;
use crate::model::{Cgroup, Name, Process};

/// One more than the depth to which the hooks record names.
const MAX_STEPS: usize = 33;

type Names = aya::maps::HashMap<MapData, u64, [u8; size_of::<CgroupName>()]>;

pub struct Cgroups {
    names: Names,
    /// The paths of the names that the last sweep took out, and of those looked up since.
    paths: HashMap<u64, Name>,
    pub pods: Pods,
}

impl Cgroups {
    pub fn new(names: Names) -> Self {
        Self {
            names,
            paths: HashMap::new(),
            pods: Pods::default(),
        }
    }

    /// The path of a cgroup that a thread was born in or moved to since the sweep before last.
    pub fn path(&mut self, id: u64) -> Option<Name> {
        self.path_within(id, MAX_STEPS)
    }

    /// The same, with its pod if that is known.
    pub fn named(&mut self, id: u64) -> Option<Cgroup> {
        let mut cgroup = Cgroup::from(self.path(id)?);
        self.pods.name([&mut cgroup]);
        Some(cgroup)
    }

    pub fn name_pods(&mut self, processes: &mut [Process]) {
        self.pods.read();
        self.pods
            .name(processes.iter_mut().flat_map(|process| &mut process.cgroup));
    }

    fn path_within(&mut self, id: u64, steps: usize) -> Option<Name> {
        if let Some(path) = self.paths.get(&id) {
            return Some(path.clone());
        }
        let entry: CgroupName = bytemuck::cast(self.names.get(&id, 0).ok()?);
        let path: Name = match entry {
            CgroupName { ready: 0, .. } => return None,
            CgroupName { parent: 0, .. } => "/".into(),
            CgroupName { parent, name, .. } => {
                let parent = self.path_within(parent, steps.checked_sub(1)?)?;
                let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
                format!("{}/{name}", parent.trim_end_matches('/')).into()
            }
        };
        self.paths.insert(id, path.clone());
        Some(path)
    }

    /// Empties the kernel's map, so that cgroups may come and go for ever. The hooks record a name
    /// again when they need it, and each thread's entry keeps its own path.
    pub fn sweep(&mut self) {
        let ids: Vec<u64> = self.names.keys().flatten().collect();
        let paths = ids.iter().filter_map(|&id| Some((id, self.path(id)?)));
        self.paths = paths.collect();
        for id in ids {
            let is_ready = |entry| bytemuck::cast::<_, CgroupName>(entry).ready != 0;
            if self.paths.contains_key(&id) || self.names.get(&id, 0).is_ok_and(is_ready) {
                let _ = self.names.remove(&id);
            }
        }
    }
}
