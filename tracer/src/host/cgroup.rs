//! The cgroup file systems: where they are mounted, and the limits in them.

use std::fs;
use std::path::Path;

/// Where the hierarchy that has a controller is mounted.
pub fn hierarchy(controller: &str) -> Option<String> {
    let mounts = fs::read("/proc/self/mounts").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let find = |wanted_kind: &str, wanted_option: Option<&str>| {
        mounts.lines().find_map(|line| {
            let [_, point, kind, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let has_option = wanted_option.is_none_or(|o| options.split(',').any(|have| have == o));
            (kind == wanted_kind && has_option).then(|| point.to_owned())
        })
    };
    find("cgroup", Some(controller)).or_else(|| find("cgroup2", None))
}

/// A cgroup's own CPU limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bandwidth {
    pub quota_us: u64,
    pub period_us: u64,
    /// In how many periods the limit has been reached.
    pub throttled_periods: u64,
}

impl Bandwidth {
    /// `None` if the cgroup has no limit, which v2 writes as `max` and v1 as `-1`.
    pub fn read(directory: &Path) -> Option<Self> {
        let read = |name| fs::read_to_string(directory.join(name)).ok();
        let limit = read("cpu.max")
            .or_else(|| Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?))?;
        let mut numbers = limit.split_whitespace().map(str::parse);
        Some(Self {
            quota_us: numbers.next()?.ok()?,
            period_us: numbers.next()?.ok()?,
            throttled_periods: (read("cpu.stat")?.lines())
                .find_map(|line| line.strip_prefix("nr_throttled ")?.parse().ok())?,
        })
    }
}

/// The least memory limit on this process's cgroup or above it, in bytes, and the cgroup that has it.
pub fn memory_limit() -> Option<(u64, String)> {
    let mount = hierarchy("memory")?;
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = |wanted: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers
                .split(',')
                .any(|name| name == wanted)
                .then_some(path)
        })
    };
    let paths = Path::new(own("memory").or_else(|| own(""))?)
        .ancestors()
        .filter_map(Path::to_str);
    let limit = |path: &str| {
        let read = |name| fs::read_to_string(format!("{mount}{path}/{name}"));
        let text = read("memory.max")
            .or_else(|_| read("memory.limit_in_bytes"))
            .ok()?;
        Some((text.trim().parse().ok()?, path.to_owned()))
    };
    paths.filter_map(limit).min()
}
