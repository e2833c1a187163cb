//! Lists of CPUs, their time outside threads, and noticing that one has been offline.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;
use std::{fs, io};

/// Eight times the most that a kernel can be built for.
const CPU_BOUND: u32 = 65_536;

/// CPUs, written as the kernel and perf write them: `0-3,8`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct CpuList(pub BTreeSet<u32>);

impl FromStr for CpuList {
    type Err = String;

    fn from_str(text: &str) -> Result<CpuList, String> {
        let number = |text: &str| {
            text.trim()
                .parse::<u32>()
                .ok()
                .filter(|&cpu| cpu < CPU_BOUND)
        };
        let mut ranges = Vec::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (number(first), number(last)) {
                (Some(first), Some(last)) if first <= last => ranges.push((first, last)),
                _ => {
                    return Err(format!(
                        "{part:?} is not a CPU or a rising range of CPUs, such as 0-3"
                    ));
                }
            }
        }
        // In order, so that overlapping ranges are walked only once.
        ranges.sort_unstable();
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            let unseen = cpus.last().map_or(0, |highest| highest + 1);
            cpus.extend(first.max(unseen)..=last);
        }
        Ok(CpuList(cpus))
    }
}

pub(crate) fn online() -> io::Result<BTreeSet<u32>> {
    listed("online")
}

/// Online or not.
pub(crate) fn present() -> io::Result<BTreeSet<u32>> {
    listed("present")
}

fn listed(name: &str) -> io::Result<BTreeSet<u32>> {
    let path = format!("/sys/devices/system/cpu/{name}");
    let text = fs::read_to_string(&path).map_err(|error| error.to_string());
    let list = text.and_then(|text| text.parse::<CpuList>());
    let list = list.map_err(|why| io::Error::other(format!("cannot read {path}: {why}")))?;
    Ok(list.0)
}

/// Each online CPU's time since boot in hard interrupts, in soft ones, and taken by a hypervisor.
#[cfg(feature = "cli")]
pub(crate) fn detours_ns() -> std::collections::HashMap<u32, [u64; 3]> {
    let tick_ns = 1_000_000_000 / rustix::param::clock_ticks_per_second();
    let text = fs::read_to_string("/proc/stat").unwrap_or_default();
    let cpus = text.lines().filter_map(|line| {
        let (cpu, ticks) = line.strip_prefix("cpu")?.split_once(' ')?;
        let mut ticks = ticks.split(' ').skip(5);
        let mut next_ns = || ticks.next()?.parse::<u64>().ok()?.checked_mul(tick_ns);
        Some((cpu.parse().ok()?, [next_ns()?, next_ns()?, next_ns()?]))
    });
    cpus.collect()
}

/// A number that changes each time that a CPU comes back online.
///
/// Going offline ends a CPU's events for good and tells nobody, so they must be opened again. The
/// kernel also makes the CPU's topology directory anew, and looking at that interrupts no CPU.
pub(crate) fn incarnation(cpu: u32) -> Option<u64> {
    let topology = fs::metadata(format!("/sys/devices/system/cpu/cpu{cpu}/topology"));
    topology.ok().map(|directory| directory.ino())
}
