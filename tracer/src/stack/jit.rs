//! The names that a JIT compiler writes to `/tmp/perf-PID.map`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;
use serde::{Deserialize, Serialize};

use super::{Origin, Owner};
use crate::host::clock::read_ns;
use crate::host::process::own_pid;
use crate::sys::process::map;
use crate::worker::{Job, PathFd, Subject, Workers};

const MAX_MAP_BYTES: usize = 256 << 20;
/// A file's times are coarser than a process's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// One process's map. It is read at the end, since some are written only as their process exits.
#[derive(Clone, Serialize, Deserialize)]
pub struct JitMap {
    pub pid: u32,
    /// What would give the process a map, under a name for that.
    pub remedy: Option<(String, String)>,
    /// The process's own `/tmp`, which this keeps even if its namespace ends.
    directory: Option<PathFd>,
    name: String,
    /// In case it is deleted before the end.
    first_seen: Option<PathFd>,
    /// A map that is older than this is that of an earlier process with the same pid.
    started: SystemTime,
}

impl JitMap {
    pub fn subject(pid: u32) -> Subject {
        Subject::of_process(pid, "JIT map")
    }

    /// Whether a live process has one now.
    pub fn exists(workers: &Workers, owner: Owner) -> bool {
        let job = FindMap {
            owner,
            origin: Origin::Live,
            remedy: None,
        };
        let map = workers.run(Self::subject(owner.pid), &job);
        map.is_ok_and(|map| map.first_seen.is_some())
    }

    fn find(&self) -> Option<PathFd> {
        let found = self.directory.as_ref()?.below(self.name.as_ref()).ok()?;
        let written = found.open().ok()?.metadata().ok()?.modified().ok()?;
        (written >= self.started).then_some(found)
    }
}

#[derive(Serialize, Deserialize)]
pub struct FindMap {
    pub owner: Owner,
    pub origin: Origin,
    pub remedy: Option<(String, String)>,
}

impl Job for FindMap {
    type Reply = JitMap;

    fn run(self, _: u64) -> JitMap {
        let Owner { pid, tid, start_ns } = self.owner;
        let (root, own_pid, started) = match self.origin {
            Origin::Live => {
                let age = Duration::from_nanos(read_ns(ClockId::Boottime).saturating_sub(start_ns));
                let started = SystemTime::now().checked_sub(age + CLOCK_SLACK);
                (PathFd::root_of(tid).ok(), own_pid(tid), started)
            }
            origin => (
                PathFd::at("/").ok().filter(|_| origin.is_this_boot()),
                None,
                None,
            ),
        };
        let mut map = JitMap {
            pid,
            remedy: self.remedy,
            directory: root.and_then(|root| root.below("/tmp".as_ref()).ok()),
            name: format!("perf-{}.map", own_pid.unwrap_or(pid)),
            first_seen: None,
            started: started
                .unwrap_or(SystemTime::UNIX_EPOCH)
                .max(SystemTime::UNIX_EPOCH),
        };
        map.first_seen = map.find();
        map
    }
}

#[derive(Serialize, Deserialize)]
pub struct NameAddresses {
    pub map: JitMap,
    pub addresses: BTreeSet<u64>,
}

impl Job for NameAddresses {
    /// `None` if the process has no map.
    type Reply = Option<BTreeMap<u64, String>>;

    fn run(self, _: u64) -> Self::Reply {
        let file = self.map.find().or(self.map.first_seen)?.open().ok()?;
        let bytes = map(&file).ok()?;
        let newest = &bytes[bytes.len().saturating_sub(MAX_MAP_BYTES)..];
        Some(look_up(newest, self.addresses))
    }
}

/// Each line is `START SIZE NAME`. Where code was replaced, the later line wins.
fn look_up(text: &[u8], mut addresses: BTreeSet<u64>) -> BTreeMap<u64, String> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let symbols = text.rsplit(|&byte| byte == b'\n').filter_map(|line| {
        let line = String::from_utf8_lossy(line);
        let (start, rest) = line.trim().split_once(' ')?;
        let (size, name) = rest.trim_start().split_once(' ')?;
        let start = hex(start)?;
        Some((
            start..start.checked_add(hex(size)?)?,
            name.trim().to_owned(),
        ))
    });
    let mut names = BTreeMap::new();
    for (range, name) in symbols {
        while let Some(&address) = addresses.range(range.clone()).next() {
            addresses.remove(&address);
            names.insert(address, name.clone());
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_address_has_the_last_line_that_covers_it(lines in prop::collection::vec((0..64_u64, 0..16_u64), 0..12), junk in "[g-z ]*") {
            let mut text = format!("{junk}\r\n\n");
            for (index, (start, size)) in lines.iter().enumerate() {
                text += &format!("0x{start:X}  {size:x} JS:*f a.js:{index}\r\n");
            }
            let names = look_up(text.as_bytes(), (0..80).collect());
            for address in 0..80 {
                let last = lines.iter().rposition(|&(start, size)| (start..start + size).contains(&address));
                prop_assert_eq!(names.get(&address).cloned(), last.map(|index| format!("JS:*f a.js:{index}")));
            }
        }
    }
}
