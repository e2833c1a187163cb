//! The cgroup file systems: where they are mounted, and the limits in them.

use std::fmt::Display;
use std::fs;
use std::path::{Path, PathBuf};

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

/// The cgroup that `process`, a name in `/proc`, is in for a controller.
pub fn membership(process: impl Display, controller: &str) -> Option<String> {
    path_in(&process, controller).or_else(|| path_in(&process, ""))
}

/// The directory of the process `pid`, whose cgroup is `path` as it sees it, in the hierarchy at `mount`.
///
/// A path starts at the process's cgroup namespace, and a mount may start above or below that.
#[cfg(feature = "cli")]
pub fn directory_of(pid: u32, path: &str, mount: &Path) -> Option<PathBuf> {
    let (pid, likeliest) = (pid.to_string(), mount.join(path.trim_start_matches('/')));
    let has_it = |directory: &PathBuf| {
        let members = fs::read_to_string(directory.join("cgroup.procs"));
        members.is_ok_and(|members| members.lines().any(|member| member == pid))
    };
    [likeliest].into_iter().chain(subtree(mount)).find(has_it)
}

pub fn is_on_v1(controller: &str) -> bool {
    path_in("self", controller).is_some()
}

/// A process's cgroup in the hierarchy that is named for a controller. Version 2's has the empty name.
fn path_in(process: impl Display, controller: &str) -> Option<String> {
    let memberships = fs::read(format!("/proc/{process}/cgroup")).ok()?;
    String::from_utf8_lossy(&memberships)
        .lines()
        .find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            (controllers.split(',').any(|name| name == controller)).then(|| path.to_owned())
        })
}

/// The sum of some of the numbers in lines such as `pgfault 12`.
pub fn sum_of(text: &str, is_wanted: impl Fn(&str) -> bool) -> u64 {
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    let numbers = pairs
        .filter(|pair| is_wanted(pair.0))
        .filter_map(|pair| pair.1.parse().ok());
    numbers.fold(0, u64::saturating_add)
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
            throttled_periods: sum_of(&read("cpu.stat")?, |name| name == "nr_throttled"),
        })
    }
}

/// A cgroup's directory, and those below it.
pub fn subtree(top: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let mut unvisited = vec![top.to_owned()];
    std::iter::from_fn(move || {
        let directory = unvisited.pop()?;
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        let below = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        unvisited.extend(below.map(|entry| entry.path()));
        Some(directory)
    })
}
