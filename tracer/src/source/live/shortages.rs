//! Finds out why memory was short for a process, while its cgroup is still there to be read.

use std::collections::HashMap;
use std::path::Path;

use crate::host::cgroup::{hierarchy, is_on_v1, membership};
use crate::host::memory::{self, Limit, Limits, Paging};
use crate::model::{Field, MemoryLimit, Name, Process, Shortage};

pub struct Shortages {
    mount: Option<String>,
    /// Whether a row's own cgroup is its memory controller's too.
    is_unified: bool,
    paging: Paging,
    /// What was read for the last interval, by cgroup.
    limits: HashMap<Name, Limits>,
    refaulted_bytes: HashMap<Name, u64>,
}

impl Shortages {
    pub fn new() -> Self {
        Self {
            mount: hierarchy("memory"),
            is_unified: !is_on_v1("memory") && !is_on_v1("cpu"),
            paging: Paging::default(),
            limits: HashMap::new(),
            refaulted_bytes: HashMap::new(),
        }
    }

    /// Gives its shortage to each process that stalled or read, where there was one. `paging` is as of now.
    pub fn attach(&mut self, processes: &mut [Process], paging: Paging) {
        let before = std::mem::replace(&mut self.paging, paging);
        let is_on_host = paging.reclaims > before.reclaims;
        let on_host_bytes = paging
            .refaulted_bytes
            .saturating_sub(before.refaulted_bytes);
        let read = |process: &Process| process.figures.or_zero(Field::ReadBytes);

        let (mut limits, mut cgroups) = (HashMap::new(), HashMap::new());
        let mut by_limit: HashMap<Option<Name>, (Option<MemoryLimit>, Vec<&mut Process>)> =
            HashMap::new();
        for process in processes.iter_mut().filter(|process| {
            process.figures.or_zero(Field::MemoryStall) > 0
                || (on_host_bytes > 0 && read(process) > 0)
        }) {
            // Under v1 a process leaves its cgroup as it exits. Its parent's is the best guess.
            let pid = if process.exited {
                process.ppid
            } else {
                process.key.pid
            };
            let cgroup = match self.is_unified {
                true => process.cgroup.clone(),
                false => cgroups
                    .entry(pid)
                    .or_insert_with(|| membership(pid, "memory").map(Name::from))
                    .clone(),
            };
            let is_sole_cause = process.exited && !is_on_host;
            let limit = cgroup.and_then(|cgroup| self.reached(&cgroup, is_sole_cause, &mut limits));
            if limit.is_some() || is_on_host {
                let place = limit.as_ref().map(|limit| limit.cgroup.clone());
                by_limit
                    .entry(place)
                    .or_insert((limit, Vec::new()))
                    .1
                    .push(process);
            }
        }
        self.limits = limits;

        let earlier = std::mem::take(&mut self.refaulted_bytes);
        for (cgroup, (limit, members)) in by_limit {
            let in_cgroup = cgroup.and_then(|cgroup| {
                let bytes = memory::refaulted_bytes(self.directory(&cgroup)?.as_ref())?;
                let growth = bytes.saturating_sub(earlier.get(&cgroup).copied().unwrap_or(0));
                self.refaulted_bytes.insert(cgroup, bytes);
                Some(growth)
            });
            let bytes = in_cgroup.unwrap_or(u64::MAX).min(on_host_bytes);
            let whole: f64 = members.iter().map(|process| read(process) as f64).sum();
            let share = bytes as f64 / whole.max(bytes as f64).max(1.0);
            for process in members {
                process.shortage = Some(Box::new(Shortage {
                    limit: limit.clone(),
                    is_on_host,
                    refaulted_bytes: (read(process) as f64 * share) as u64,
                }));
            }
        }
    }

    fn directory(&self, cgroup: &str) -> Option<String> {
        Some(format!("{}{cgroup}", self.mount.as_ref()?))
    }

    /// The innermost limit on a cgroup or above it that was reached in this interval.
    ///
    /// A count that is read for the first time may be old. Then the cgroup must be nearly full, unless its limit is the sole cause left.
    fn reached(
        &self,
        cgroup: &str,
        is_sole_cause: bool,
        read: &mut HashMap<Name, Limits>,
    ) -> Option<MemoryLimit> {
        let mut paths = Path::new(cgroup).ancestors().filter_map(Path::to_str);
        paths.find_map(|path| {
            let directory = self.directory(path)?;
            let limits = *read
                .entry(path.into())
                .or_insert_with(|| Limit::read_all(directory.as_ref()));
            let earlier = self.limits.get(path).copied().unwrap_or_default();
            let bytes = limits.into_iter().zip(earlier).find_map(|(now, before)| {
                let now = now?;
                let is_reached = match before {
                    Some(before) => now.times_reached > before.times_reached,
                    None => {
                        now.times_reached > 0
                            && (is_sole_cause || now.used_bytes >= now.bytes / 10 * 9)
                    }
                };
                is_reached.then_some(now.bytes)
            })?;
            Some(MemoryLimit {
                cgroup: path.into(),
                bytes,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_cause_is_the_limit_that_is_being_reached_or_else_the_host() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pod/app")).unwrap();
        let write = |file: &str, text: &str| fs::write(mount.path().join(file), text).unwrap();
        write("pod/memory.limit_in_bytes", "900\n");
        write("pod/memory.usage_in_bytes", "890\n");
        write("pod/app/memory.high", "max\n");
        write("pod/app/memory.max", "500\n");
        write("pod/app/memory.current", "100\n");
        let mut shortages = Shortages {
            mount: Some(mount.path().display().to_string()),
            is_unified: true,
            ..Shortages::new()
        };
        let mut after = |[pod, app, reclaims]: [u64; 3]| {
            write("pod/memory.failcnt", &format!("{pod}\n"));
            write(
                "pod/app/memory.events.local",
                &format!("high 7\nmax {app}\n"),
            );
            let mut process = Process {
                cgroup: Some("/pod/app".into()),
                ..Process::default()
            };
            process.figures.add_to(Field::MemoryStall, Some(1));
            let paging = Paging {
                reclaims,
                refaulted_bytes: 0,
            };
            shortages.attach(std::slice::from_mut(&mut process), paging);
            let cause = |limit: MemoryLimit| format!("{} {}", limit.cgroup, limit.bytes);
            process
                .shortage
                .map(|shortage| shortage.limit.map_or("host".into(), cause))
        };
        // The app is far from its limit, so its count is an old one.
        assert_eq!(after([3, 8, 0]).unwrap(), "/pod 900");
        assert_eq!(after([3, 8, 5]).unwrap(), "host");
        assert_eq!(after([3, 8, 5]), None);
        assert_eq!(after([3, 9, 5]).unwrap(), "/pod/app 500");
    }
}
