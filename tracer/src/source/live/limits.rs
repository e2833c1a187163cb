//! Finds the value of the quota that throttled a process, while its cgroup is still there to be read.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use crate::host::cgroup::{Bandwidth, hierarchy};
use crate::model::{Field, Name, Process, Quota};

/// Past this many, only the last interval's are remembered.
const MAX_CGROUPS: usize = 1 << 14;

#[derive(Default)]
pub struct Limits {
    mount: Option<String>,
    /// Each cgroup's limit, as it was last read.
    last: HashMap<Name, Option<Bandwidth>>,
}

impl Limits {
    /// Gives each throttled process its quota.
    pub fn attach(&mut self, processes: &mut [Process]) {
        let mut read = HashMap::new();
        let mut quotas = HashMap::new();
        for process in processes {
            if let Some(cgroup) = &process.cgroup
                && process.figures.or_zero(Field::Throttled) > 0
            {
                let quota = quotas.entry(cgroup.clone());
                process.quota = quota
                    .or_insert_with(|| self.find(cgroup, &mut read))
                    .clone();
            }
        }
        if self.last.len() > MAX_CGROUPS {
            self.last.clear();
        }
        self.last.extend(read);
    }

    /// Of the limits on a cgroup and above it, the one that was reached most often.
    fn find(
        &mut self,
        cgroup: &str,
        read: &mut HashMap<Name, Option<Bandwidth>>,
    ) -> Option<Arc<Quota>> {
        self.mount = self.mount.take().or_else(|| hierarchy("cpu"));
        let mount = self.mount.as_ref()?;
        // The root has no limit. In a container, the file there is the container's own.
        let paths = Path::new(cgroup).ancestors().filter_map(Path::to_str);
        let limits = paths.filter(|path| *path != "/").filter_map(|path| {
            let entry = read.entry(path.into());
            let now =
                (*entry.or_insert_with(|| Bandwidth::read(format!("{mount}{path}").as_ref())))?;
            let before = self.last.get(path).copied().flatten();
            let before = before.map_or(0, |limit| limit.throttled_periods);
            // A cgroup that was made anew may have a lower count.
            let reached = now.throttled_periods.checked_sub(before);
            Some((reached.unwrap_or(now.throttled_periods), path, now))
        });
        let (_, path, limit) = limits
            .filter(|(_, _, limit)| limit.throttled_periods > 0)
            .max_by_key(|&(reached, path, _)| (reached, path.len()))?;
        Some(Arc::new(Quota {
            cgroup: path.into(),
            quota_ns: limit.quota_us.saturating_mul(1000),
            period_ns: limit.period_us.saturating_mul(1000),
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_quota_is_the_one_that_is_being_reached_on_either_version_of_cgroups() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pod/app/free")).unwrap();
        let write = |file: &str, text: &str| fs::write(mount.path().join(file), text).unwrap();
        write("pod/cpu.cfs_quota_us", "50000\n");
        write("pod/cpu.cfs_period_us", "100000\n");
        write("pod/app/cpu.max", "20000 100000\n");
        write("pod/app/free/cpu.max", "max 100000\n");
        let mut limits = Limits {
            mount: Some(mount.path().display().to_string()),
            ..Limits::default()
        };
        let mut quota_after = |[pod, app]: [u64; 2]| {
            write("pod/cpu.stat", &format!("nr_throttled {pod}\n"));
            write("pod/app/cpu.stat", &format!("nr_throttled {app}\n"));
            let mut process = Process {
                cgroup: Some("/pod/app/free".into()),
                ..Process::default()
            };
            process.figures.add_to(Field::Throttled, Some(1));
            limits.attach(std::slice::from_mut(&mut process));
            // A quiet interval follows.
            limits.attach(&mut []);
            let quota = process.quota.unwrap();
            (quota.cgroup.to_string(), quota.quota_ns)
        };
        assert_eq!(quota_after([0, 90]), ("/pod/app".into(), 20_000_000));
        assert_eq!(quota_after([10, 90]), ("/pod".into(), 50_000_000));
    }
}
