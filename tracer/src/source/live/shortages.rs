//! Finds out why memory was short for a process, while its cgroup is still there to be read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::host::cgroup::{hierarchy, is_on_v1, membership};
use crate::host::memory::{Limit, Limits, Paging, Refaults};
use crate::model::{Field, MemoryLimit, Name, Process, Shortage};

/// At this many cgroups, those that are gone are forgotten.
const TIDY_AT: usize = 4096;

pub struct Shortages {
    mount: Option<String>,
    /// Whether a row's own cgroup is its memory controller's too.
    is_unified: bool,
    /// The host's count of reclaims, once it has been read.
    reclaims: Option<u64>,
    on_host: Thrashing,
    /// Each cgroup's counts as they were last read. They hardly grow while none of its processes stalls.
    /// One that is missing had no process at the start, so its counts are new.
    counts: HashMap<Name, (Limits, Thrashing)>,
    tidy_at: usize,
}

/// Counts the refaults that are a sign of thrashing, and not of a job that reads yesterday's files once more.
///
/// Reading three times a limit at random brings 3 to 9% of pages back soon, and reading it in order under 0.01%.
/// So each that comes back soon vouches for some others. Those may come later, since some kernels count in batches.
#[derive(Default)]
struct Thrashing {
    seen: Refaults,
    vouched_pages: u64,
}

impl Thrashing {
    /// The bytes since the last call.
    fn advance(&mut self, now: Refaults) -> u64 {
        const PAGES_PER_SOON: u64 = 200;
        const MOST_CARRIED: u64 = 64 * PAGES_PER_SOON;
        let before = std::mem::replace(&mut self.seen, now);
        let vouched = now.soon.saturating_sub(before.soon) * PAGES_PER_SOON + self.vouched_pages;
        let pages = now.all.saturating_sub(before.all).min(vouched);
        self.vouched_pages = (vouched - pages).min(MOST_CARRIED);
        pages * rustix::param::page_size() as u64
    }
}

/// A limit that was reached in this interval, and the bytes that were read again under it if that is known.
type Reached = (MemoryLimit, Option<u64>);

/// The processes that were short of memory under one limit, or on the host if there is none.
struct Sharers<'a> {
    reached: Option<Reached>,
    processes: Vec<&'a mut Process>,
}

impl Sharers<'_> {
    /// Gives each its shortage, with a share of the refaults by how much it read.
    fn share_out(self, is_on_host: bool, on_host_bytes: u64) {
        let (limit, bytes) = self.reached.unzip();
        let bytes = bytes.flatten().unwrap_or(on_host_bytes) as f64;
        let whole: f64 = self.processes.iter().map(|it| read_bytes(it)).sum();
        for process in self.processes {
            process.shortage = Some(Box::new(Shortage {
                limit: limit.clone(),
                is_on_host,
                refaulted_bytes: (read_bytes(process) * bytes / whole.max(bytes).max(1.0)) as u64,
            }));
        }
    }
}

fn read_bytes(process: &Process) -> f64 {
    process.figures.or_zero(Field::ReadBytes) as f64
}

impl Shortages {
    pub fn new() -> Self {
        Self {
            mount: hierarchy("memory"),
            is_unified: !is_on_v1("memory") && !is_on_v1("cpu"),
            reclaims: None,
            on_host: Thrashing::default(),
            counts: HashMap::new(),
            tidy_at: TIDY_AT,
        }
    }

    /// Gives its shortage to each process that stalled, where one is seen. `paging` is as of now.
    /// The first call only reads the counts that later ones go by.
    pub fn attach(&mut self, processes: &mut [Process], paging: Paging) {
        let before = self.reclaims.replace(paging.reclaims);
        let is_on_host = before.is_some_and(|before| paging.reclaims > before);
        let on_host_bytes = self.on_host.advance(paging.refaults);
        let may_have_stalled =
            |process: &&mut Process| match process.figures.get(Field::MemoryStall) {
                _ if before.is_none() => true,
                Some(ns) => ns > 0,
                None => on_host_bytes > 0 && read_bytes(process) > 0.0,
            };
        let stalled = self.find_cgroups(processes.iter_mut().filter(may_have_stalled));
        let by_limit = self.read_limits(stalled, is_on_host);
        if before.is_some() {
            for sharers in by_limit {
                sharers.share_out(is_on_host, on_host_bytes);
            }
        }
        self.tidy();
    }

    /// Each process with its memory cgroup, if that can be told.
    fn find_cgroups<'a>(
        &self,
        processes: impl Iterator<Item = &'a mut Process>,
    ) -> Vec<(Name, &'a mut Process)> {
        let mut memberships = HashMap::new();
        let with_cgroup = |process: &'a mut Process| {
            // Under v1 a process leaves its cgroup as it exits. Its parent's is the best guess.
            let pid = if process.exited {
                process.ppid
            } else {
                process.key.pid
            };
            let cgroup = match self.is_unified {
                true => process.cgroup.as_ref().map(|it| it.path.clone()),
                false => memberships
                    .entry(pid)
                    .or_insert_with(|| membership(pid, "memory").map(Name::from))
                    .clone(),
            };
            Some((cgroup?, process))
        };
        processes.filter_map(with_cgroup).collect()
    }

    /// Groups processes by the innermost limit that each has reached. The others share the host's memory, if that was short.
    fn read_limits<'a>(
        &mut self,
        processes: Vec<(Name, &'a mut Process)>,
        is_on_host: bool,
    ) -> Vec<Sharers<'a>> {
        let (mut looked_at, mut by_limit) = (HashMap::new(), HashMap::new());
        for (cgroup, process) in processes {
            let paths = Path::new(&*cgroup).ancestors().filter_map(Path::to_str);
            let limits = paths.map(|path| {
                looked_at
                    .entry(Name::from(path))
                    .or_insert_with(|| self.reached(path))
                    .clone()
            });
            let reached = limits.fold(None, Option::or);
            // A limit that can't be read can't be ruled out.
            let is_readable = || self.directory(&cgroup).is_some_and(|path| path.exists());
            if reached.is_some() || (is_on_host && is_readable()) {
                let place = reached.as_ref().map(|(limit, _)| limit.cgroup.clone());
                let sharers = by_limit.entry(place).or_insert(Sharers {
                    reached,
                    processes: Vec::new(),
                });
                sharers.processes.push(process);
            }
        }
        by_limit.into_values().collect()
    }

    fn directory(&self, cgroup: &str) -> Option<PathBuf> {
        Some(format!("{}{cgroup}", self.mount.as_ref()?).into())
    }

    /// A limit of the cgroup's own that has been reached since its counts were last read.
    fn reached(&mut self, cgroup: &str) -> Option<Reached> {
        let directory = self.directory(cgroup)?;
        let limits = Limit::read_all(&directory);
        let (earlier, thrashing) = self.counts.entry(cgroup.into()).or_default();
        // The refaults from before a limit was reached are not its doing.
        let refaults = limits
            .iter()
            .any(Option::is_some)
            .then(|| Refaults::of(&directory));
        let refaulted = refaults.flatten().map(|now| thrashing.advance(now));
        let mut pairs = limits.into_iter().zip(std::mem::replace(earlier, limits));
        // A cgroup that was made anew may have a lower count.
        let bytes = pairs.find_map(|(now, before)| {
            let old = [0, before.map_or(0, |before| before.times_reached)];
            now.filter(|now| !old.contains(&now.times_reached))
                .map(|now| now.bytes)
        })?;
        Some((
            MemoryLimit {
                cgroup: cgroup.into(),
                bytes,
            },
            refaulted,
        ))
    }

    fn tidy(&mut self) {
        if self.counts.len() >= self.tidy_at {
            let mut counts = std::mem::take(&mut self.counts);
            counts.retain(|cgroup, _| self.directory(cgroup).is_some_and(|path| path.exists()));
            (self.tidy_at, self.counts) = (TIDY_AT.max(2 * counts.len()), counts);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn refaults_count_while_some_come_back_soon_even_if_those_are_counted_in_batches() {
        let (mut thrashing, page) = (Thrashing::default(), rustix::param::page_size() as u64);
        let counts = [
            (3000, 0),
            (6000, 32),
            (9000, 32),
            (12_000, 32),
            (15_000, 32),
        ];
        let pages = counts.map(|(all, soon)| thrashing.advance(Refaults { all, soon }) / page);
        assert_eq!(pages, [0, 3000, 3000, 400, 0]);
    }

    #[test]
    fn the_cause_is_the_limit_that_is_being_reached_or_else_the_host() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir_all(mount.path().join("pod/app")).unwrap();
        let write = |file: &str, text: &str| fs::write(mount.path().join(file), text).unwrap();
        write("pod/memory.limit_in_bytes", "900\n");
        write("pod/app/memory.high", "max\n");
        write("pod/app/memory.max", "500\n");
        let mut shortages = Shortages {
            mount: Some(mount.path().display().to_string()),
            is_unified: true,
            ..Shortages::new()
        };
        let mut after = |cgroup: &str, [pod, app, reclaims]: [u64; 3]| {
            write("pod/memory.failcnt", &format!("{pod}\n"));
            write(
                "pod/app/memory.events.local",
                &format!("high 7\nmax {app}\n"),
            );
            let mut process = Process {
                cgroup: Some(cgroup.into()),
                ..Process::default()
            };
            process.figures.add_to(Field::MemoryStall, Some(1));
            let paging = Paging {
                reclaims,
                ..Paging::default()
            };
            shortages.attach(std::slice::from_mut(&mut process), paging);
            let cause = |limit: MemoryLimit| format!("{} {}", limit.cgroup, limit.bytes);
            process
                .shortage
                .map(|shortage| shortage.limit.map_or("host".into(), cause))
        };
        assert_eq!(after("/pod/app", [3, 8, 1]), None);
        assert_eq!(after("/gone", [3, 8, 2]), None);
        assert_eq!(after("/pod/app", [3, 8, 5]).unwrap(), "host");
        assert_eq!(after("/pod/app", [3, 8, 5]), None);
        assert_eq!(after("/pod/app", [4, 8, 5]).unwrap(), "/pod 900");
        assert_eq!(after("/pod/app", [5, 9, 6]).unwrap(), "/pod/app 500");
    }
}
