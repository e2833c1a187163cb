//! Finds out why memory was short for a process, while its cgroup is still there to be read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::host::cgroup::{hierarchy, is_on_v1};
use crate::host::memory::{Limit, Limits, Paging, Refaults};
use crate::model::{Field, MemoryLimit, Name, Process, ProcessKey, Shortage};

/// At this many cgroups, those that are gone are forgotten.
const TIDY_AT: usize = 4096;

/// The name and the reason, for `health`, of a cause that could not be looked for.
pub const UNREADABLE: (&str, &str) = (
    "memory_shortage",
    "the memory cgroup of a process that stalled can't be read, so its limit is not known: \
     it may be gone, or in a container, mount the host's /sys/fs/cgroup",
);

/// What the hooks saw of each process's memory in an interval.
pub type Clues = foldhash::HashMap<ProcessKey, Clue>;

#[derive(Default)]
pub struct Clue {
    /// Its memory cgroup, where that is not the row's own.
    pub cgroup: Option<Name>,
    /// How often it brought back a part of a file that had just been evicted.
    pub returns: u64,
}

pub struct Shortages {
    mount: Option<String>,
    /// Whether a row's own cgroup is its memory controller's too.
    is_unified: bool,
    /// The host's count of reclaims, once it has been read.
    reclaims: Option<u64>,
    on_host: Thrashing,
    /// Each cgroup's counts as they were last read. They hardly grow while none of its processes stalls.
    /// One that is missing had no process at the start, so its counts are new.
    counts: HashMap<Name, Counts>,
    tidy_at: usize,
}

#[derive(Default)]
struct Counts {
    limits: Limits,
    thrashing: Thrashing,
    /// The limit that had been reached.
    reached_bytes: Option<u64>,
}

/// Counts the refaults that are a sign of thrashing, and not of a job that reads yesterday's files once more.
///
/// Only some are seen to come back soon: the hooks know of no eviction from before the watch, and the kernel tells of
/// few or none. So each of those vouches for some others, which may come later, since some kernels count in batches.
#[derive(Default)]
struct Thrashing {
    seen: Refaults,
    vouched_pages: u64,
}

impl Thrashing {
    /// The bytes since the last call, in which time the hooks saw `returns`.
    fn advance(&mut self, now: Refaults, returns: u64) -> u64 {
        const PAGES_PER_SOON: u64 = 200;
        /// One return may be of a folio this large.
        const PAGES_PER_RETURN: u64 = 512;
        const MOST_CARRIED: u64 = 64 * PAGES_PER_SOON;
        let before = std::mem::replace(&mut self.seen, now);
        let vouched = now.soon.saturating_sub(before.soon) * PAGES_PER_SOON
            + returns * PAGES_PER_RETURN
            + self.vouched_pages;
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

/// A cgroup and those above it, less the root. That has no limit, and in a container the file there is the container's own.
fn limited_ancestors(cgroup: &str) -> impl Iterator<Item = &str> {
    let paths = Path::new(cgroup).ancestors().filter_map(Path::to_str);
    paths.filter(|path| *path != "/")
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
    /// The first call only reads the counts that later ones go by. Returns whether every cgroup could be read.
    pub fn attach(&mut self, processes: &mut [Process], clues: &Clues, paging: Paging) -> bool {
        let before = self.reclaims.replace(paging.reclaims);
        let is_on_host = before.is_some_and(|before| paging.reclaims > before);
        let returns = |it: &Process| clues.get(&it.key).map_or(0, |clue| clue.returns);
        let all_returns = processes.iter().map(returns).sum();
        let on_host_bytes = self.on_host.advance(paging.refaults, all_returns);
        let may_have_stalled =
            |process: &&mut Process| match process.figures.get(Field::MemoryStall) {
                _ if before.is_none() || returns(process) > 0 => true,
                Some(ns) => ns > 0,
                None => on_host_bytes > 0 && read_bytes(process) > 0.0,
            };
        let (mut stalled, mut returns_under) = (Vec::new(), HashMap::new());
        for process in processes.iter_mut().filter(may_have_stalled) {
            let cgroup = match self.is_unified {
                true => process.cgroup.as_ref().map(|it| it.path.clone()),
                false => clues.get(&process.key).and_then(|it| it.cgroup.clone()),
            };
            // A kernel with no memory controller has all of its processes in the root.
            let cgroup = cgroup.or_else(|| (!self.is_unified).then(|| "/".into()));
            for path in cgroup.iter().flat_map(|it| limited_ancestors(it)) {
                *returns_under.entry(Name::from(path)).or_default() += returns(process);
            }
            stalled.extend(cgroup.map(|cgroup| (cgroup, process)));
        }
        let reached = returns_under.into_iter().filter_map(|(path, returns)| {
            let reached = self.reached(&path, returns)?;
            Some((path, reached))
        });
        let reached: HashMap<_, _> = reached.collect();
        self.tidy();
        if before.is_none() {
            return true;
        }

        // Processes are grouped by the innermost limit that each has reached. The others share the host's memory, if that was short.
        let (mut by_limit, mut are_all_read) = (HashMap::new(), true);
        for (cgroup, process) in stalled {
            let reached = limited_ancestors(&cgroup).find_map(|path| reached.get(path));
            // A limit that can't be read can't be ruled out.
            let is_read =
                reached.is_some() || self.directory(&cgroup).is_some_and(|path| path.exists());
            are_all_read &= is_read;
            if reached.is_some() || (is_on_host && is_read) {
                let place = reached.map(|(limit, _)| &limit.cgroup);
                let sharers = by_limit.entry(place).or_insert(Sharers {
                    reached: reached.cloned(),
                    processes: Vec::new(),
                });
                sharers.processes.push(process);
            }
        }
        for sharers in by_limit.into_values() {
            sharers.share_out(is_on_host, on_host_bytes);
        }
        are_all_read
    }

    fn directory(&self, cgroup: &str) -> Option<PathBuf> {
        Some(format!("{}{cgroup}", self.mount.as_ref()?).into())
    }

    /// A limit of the cgroup's own that has been reached since its counts were last read, or whose evictions are still coming back.
    fn reached(&mut self, cgroup: &str, returns: u64) -> Option<Reached> {
        let directory = self.directory(cgroup)?;
        let limits = Limit::read_all(&directory);
        let counts = self.counts.entry(cgroup.into()).or_default();
        // The refaults from before a limit was reached are not its doing.
        let refaults = limits
            .iter()
            .any(Option::is_some)
            .then(|| Refaults::of(&directory));
        let refaulted = refaults
            .flatten()
            .map(|now| counts.thrashing.advance(now, returns));
        let mut pairs = limits
            .into_iter()
            .zip(std::mem::replace(&mut counts.limits, limits));
        // A cgroup that was made anew may have a lower count.
        let bytes = pairs.find_map(|(now, before)| {
            let old = [0, before.map_or(0, |before| before.times_reached)];
            now.filter(|now| !old.contains(&now.times_reached))
                .map(|now| now.bytes)
        });
        // The kernel reclaims in batches, and a slow reader takes several intervals to use one up.
        let still_holds =
            |&bytes: &u64| returns > 0 && limits.iter().flatten().any(|it| it.bytes == bytes);
        counts.reached_bytes = bytes.or(counts.reached_bytes.filter(still_holds));
        let bytes = counts.reached_bytes?;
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
        let pages = counts.map(|(all, soon)| thrashing.advance(Refaults { all, soon }, 0) / page);
        assert_eq!(pages, [0, 3000, 3000, 400, 0]);
    }

    #[test]
    fn under_v1_the_hooks_tell_the_cgroup_and_whether_refaults_are_of_what_was_just_evicted() {
        let mount = tempfile::tempdir().unwrap();
        fs::create_dir(mount.path().join("db")).unwrap();
        let write = |file: &str, text: String| fs::write(mount.path().join(file), text).unwrap();
        write("db/memory.limit_in_bytes", "900".into());
        let mut shortages = Shortages {
            mount: Some(mount.path().display().to_string()),
            is_unified: false,
            ..Shortages::new()
        };
        let (mut pages, page) = (0, rustix::param::page_size() as u64);
        let mut after = |cgroup: &str, returns| {
            pages += 1000;
            write("db/memory.failcnt", pages.to_string());
            write(
                "db/memory.stat",
                format!("total_workingset_refault_file {pages}"),
            );
            let mut processes = [Process::default()];
            processes[0].figures.add_to(Field::MemoryStall, Some(1));
            processes[0]
                .figures
                .add_to(Field::ReadBytes, Some(1000 * page));
            let cgroup = Some(cgroup.into());
            let clues = Clues::from_iter([(processes[0].key, Clue { cgroup, returns })]);
            let is_read = shortages.attach(&mut processes, &clues, Paging::default());
            let shortage = processes[0].shortage.as_ref();
            (is_read, shortage.map(|it| it.refaulted_bytes / page))
        };
        assert_eq!(after("/db", 0), (true, None));
        assert_eq!(after("/db", 0), (true, Some(0)));
        assert_eq!(after("/db", 2), (true, Some(1000)));
        assert_eq!(after("/unmounted", 2), (false, None));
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
            shortages.attach(
                std::slice::from_mut(&mut process),
                &Clues::default(),
                paging,
            );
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
