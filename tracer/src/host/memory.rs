//! Limits on memory, and signs that it is short.

use std::fs;
use std::path::Path;

use super::cgroup::{hierarchy, membership, sum_of};

/// The files of each kind of limit, after `memory.`: its value, and the count of times that it was reached.
const LIMITS: [(&str, &str, &str); 4] = [
    ("high", "events.local", "high"),
    ("max", "events.local", "max"),
    ("limit_in_bytes", "failcnt", ""),
    ("memsw.limit_in_bytes", "memsw.failcnt", ""),
];

/// Each kind has its own place.
pub type Limits = [Option<Limit>; LIMITS.len()];

/// One of a cgroup's own limits.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: u64,
    pub times_reached: u64,
}

impl Limit {
    pub fn read_all(directory: &Path) -> Limits {
        let read = |name| fs::read_to_string(directory.join(format!("memory.{name}"))).ok();
        let number = |name| read(name)?.trim().parse().ok();
        LIMITS.map(|(limit, counts, key)| {
            Some(Self {
                bytes: number(limit)?,
                times_reached: match key {
                    "" => number(counts)?,
                    key => sum_of(&read(counts)?, |name| name == key),
                },
            })
        })
    }
}

/// The least limit on this process's cgroup or above it, in bytes, and the cgroup that has it.
pub fn own_limit() -> Option<(u64, String)> {
    let (mount, own) = (hierarchy("memory")?, membership("self", "memory")?);
    let limit = |path: &str| {
        let [_, max, v1, _] = Limit::read_all(format!("{mount}{path}").as_ref());
        Some((max.or(v1)?.bytes, path.to_owned()))
    };
    let paths = Path::new(&own).ancestors().filter_map(Path::to_str);
    paths.filter_map(limit).min()
}

/// Counts of pages that were read again after being evicted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Refaults {
    pub all: u64,
    /// Those that came back so soon that a little more memory would have kept them.
    pub soon: u64,
}

impl Refaults {
    /// Of a cgroup and those below it.
    pub fn of(directory: &Path) -> Option<Self> {
        let text = fs::read_to_string(directory.join("memory.stat")).ok()?;
        // Under v1 the bare name leaves out the cgroups below, and old kernels have neither.
        Self::parse(&text, "total_workingset").or_else(|| Self::parse(&text, "workingset"))
    }

    fn parse(text: &str, start: &str) -> Option<Self> {
        let [all, soon] = ["refault", "activate"].map(|count| {
            let start = format!("{start}_{count}");
            sum_of(text, |name| name.starts_with(&start))
        });
        text.contains(start).then_some(Self { all, soon })
    }
}

/// The host's counts since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    /// It grows when the host, and not a cgroup, reclaims or compacts.
    pub reclaims: u64,
    pub refaults: Refaults,
}

impl Paging {
    pub fn read() -> Self {
        const RECLAIMS: [&str; 3] = ["pgscan_kswapd", "pgscan_direct", "compact_stall"];
        let text = fs::read_to_string("/proc/vmstat").unwrap_or_default();
        Self {
            reclaims: sum_of(&text, |name| RECLAIMS.contains(&name)),
            refaults: Refaults::parse(&text, "workingset").unwrap_or_default(),
        }
    }
}
