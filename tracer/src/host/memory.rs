//! Limits on memory, and signs that it is short.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::cgroup::{directory_of, hierarchy, membership, sum_of};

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

/// What a cgroup can still take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room {
    /// The limit, less what the kernel can't reclaim.
    pub bytes: u64,
    pub limit_bytes: u64,
    /// Where the limit is set.
    pub cgroup: String,
}

impl Room {
    /// Under the tightest limit on this process's cgroup or above it.
    pub fn own() -> Option<Self> {
        static PLACE: LazyLock<Option<(PathBuf, PathBuf)>> = LazyLock::new(|| {
            let mount = PathBuf::from(hierarchy("memory")?);
            let own = directory_of(std::process::id(), &membership("self", "memory")?, &mount)?;
            Some((mount, own))
        });
        let (mount, own) = PLACE.as_ref()?;
        Self::tightest(mount, own)
    }

    fn tightest(mount: &Path, own: &Path) -> Option<Self> {
        let paths = own.strip_prefix(mount).ok()?.ancestors();
        paths.filter_map(|path| Self::of(mount, path)).min()
    }

    fn of(mount: &Path, path: &Path) -> Option<Self> {
        /// Version 1 writes no limit as a number just under 2 to the 63rd.
        const UNLIMITED: u64 = 1 << 62;
        /// Version 1's bare names leave out the cgroups below.
        const RECLAIMABLE: [&[&str]; 2] = [
            &["active_file", "inactive_file", "slab_reclaimable"],
            &["total_active_file", "total_inactive_file"],
        ];
        let directory = mount.join(path);
        let read = |name| fs::read_to_string(directory.join(format!("memory.{name}"))).ok();
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let limits = ["high", "max", "limit_in_bytes"].into_iter();
        let limit_bytes = limits
            .filter_map(number)
            .min()
            .filter(|&it| it < UNLIMITED)?;
        let (used, reclaimable) = match number("current") {
            Some(used) => (used, RECLAIMABLE[0]),
            None => (number("usage_in_bytes")?, RECLAIMABLE[1]),
        };
        let reclaimable = sum_of(&read("stat")?, |name| reclaimable.contains(&name));
        Some(Self {
            bytes: limit_bytes.saturating_sub(used.saturating_sub(reclaimable)),
            limit_bytes,
            cgroup: format!("/{}", path.display()),
        })
    }
}

/// The bytes that this process's cgroup can still take, or `None` if it has no limit.
pub fn headroom() -> Option<u64> {
    Room::own().map(|room| room.bytes)
}

/// The bytes that the host can give without swapping.
pub fn available() -> Option<u64> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info
        .lines()
        .find_map(|it| it.strip_prefix("MemAvailable:"))?;
    Some(line.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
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
        Self::parse(&fs::read_to_string("/proc/vmstat").unwrap_or_default())
    }

    fn parse(text: &str) -> Self {
        // On some kernels `pgscan_direct` counts a cgroup's reclaim too.
        const RECLAIMS: [&str; 4] = [
            "pgscan_kswapd",
            "allocstall",
            "zone_reclaim",
            "compact_stall",
        ];
        let is_reclaim = |name: &str| RECLAIMS.iter().any(|start| name.starts_with(start));
        Self {
            reclaims: sum_of(text, is_reclaim),
            refaults: Refaults::parse(text, "workingset").unwrap_or_default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cgroups_reclaim_is_not_the_hosts() {
        let reclaims = |text| Paging::parse(text).reclaims;
        assert_eq!(reclaims("pgscan_direct 246694\nallocstall_normal 0\n"), 0);
        assert_eq!(reclaims("allocstall_movable 2\npgscan_kswapd 30\n"), 32);
    }

    #[test]
    fn the_room_is_under_the_fullest_limit_wherever_the_cgroup_namespace_starts() {
        let mount = tempfile::tempdir().unwrap();
        let mount = mount.path();
        fs::create_dir_all(mount.join("pods/pod/app")).unwrap();
        let write = |file: &str, text: &str| fs::write(mount.join(file), text).unwrap();
        let room = || {
            let own = directory_of(7, "/", mount).unwrap();
            Room::tightest(mount, &own).map(|it| (it.bytes, it.limit_bytes, it.cgroup))
        };
        write("cgroup.procs", "1\n77\n");
        write("pods/pod/app/cgroup.procs", "5\n7\n");
        write("pods/pod/app/memory.max", "max\n");
        write("pods/memory.limit_in_bytes", "9223372036854771712\n");
        write("pods/memory.usage_in_bytes", "950\n");
        write("pods/memory.stat", "active_file 9\ntotal_active_file 50\n");
        assert_eq!(room(), None);

        write("pods/pod/app/memory.max", "500\n");
        write("pods/pod/app/memory.current", "400\n");
        write("pods/pod/app/memory.stat", "anon 90\ninactive_file 200\n");
        assert_eq!(room(), Some((300, 500, "/pods/pod/app".into())));
        write("pods/memory.limit_in_bytes", "1000\n");
        assert_eq!(room(), Some((100, 1000, "/pods".into())));
    }
}
