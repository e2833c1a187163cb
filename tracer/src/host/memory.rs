//! Limits on memory, and signs that it is short.

use std::fs;
use std::path::Path;

use super::cgroup::{hierarchy, membership, sum_of};

const REFAULTS: &str = "workingset_refault";
/// The files of each kind of limit, after `memory.`: its value, the use, and the count of times that it was reached.
const LIMITS: [(&str, &str, &str, &str); 4] = [
    ("high", "current", "events.local", "high"),
    ("max", "current", "events.local", "max"),
    ("limit_in_bytes", "usage_in_bytes", "failcnt", ""),
    (
        "memsw.limit_in_bytes",
        "memsw.usage_in_bytes",
        "memsw.failcnt",
        "",
    ),
];

/// Each kind has its own place.
pub type Limits = [Option<Limit>; LIMITS.len()];

/// One of a cgroup's own limits.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    pub bytes: u64,
    pub used_bytes: u64,
    pub times_reached: u64,
}

impl Limit {
    pub fn read_all(directory: &Path) -> Limits {
        let read = |name| fs::read_to_string(directory.join(format!("memory.{name}"))).ok();
        let number = |name| read(name)?.trim().parse().ok();
        LIMITS.map(|(limit, used, counts, key)| {
            Some(Self {
                bytes: number(limit)?,
                used_bytes: number(used)?,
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

/// How much a cgroup and those below it have read again after it was evicted.
pub fn refaulted_bytes(directory: &Path) -> Option<u64> {
    let text = fs::read_to_string(directory.join("memory.stat")).ok()?;
    // Under v1 the bare name leaves out the cgroups below, and old kernels have neither.
    let mut names = ["total_workingset_refault", REFAULTS].into_iter();
    names
        .find(|name| text.contains(name))
        .map(|name| bytes_of(&text, name))
}

/// The sum of the counts of pages whose names start so.
fn bytes_of(text: &str, start: &str) -> u64 {
    sum_of(text, |name| name.starts_with(start)).saturating_mul(rustix::param::page_size() as u64)
}

/// The host's counts since boot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paging {
    /// It grows when the host, and not a cgroup, reclaims or compacts.
    pub reclaims: u64,
    /// Read again after being evicted.
    pub refaulted_bytes: u64,
}

impl Paging {
    pub fn read() -> Self {
        const RECLAIMS: [&str; 3] = ["pgscan_kswapd", "pgscan_direct", "compact_stall"];
        let text = fs::read_to_string("/proc/vmstat").unwrap_or_default();
        Self {
            reclaims: sum_of(&text, |name| RECLAIMS.contains(&name)),
            refaulted_bytes: bytes_of(&text, REFAULTS),
        }
    }
}
