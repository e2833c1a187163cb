//! The names that a JIT compiler writes to `/tmp/perf-PID.map`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::time::ClockId;

use super::runtime::Runtime;
use super::{Origin, Owner};
use crate::host::clock::read_ns;
use crate::host::process::{Root, own_pid};

const MAX_MAP_BYTES: u64 = 256 << 20;
/// A file's times are coarser than a process's.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// One process's map. It is read at the end, since some are written only as their process exits.
pub struct JitMap {
    pub pid: u32,
    pub runtime: Option<Runtime>,
    /// The process's own `/tmp`, which this keeps even if its namespace ends.
    directory: Option<Root>,
    name: PathBuf,
    /// In case it is deleted before the end.
    first_seen: Option<File>,
    /// A map that is older than this is that of an earlier process with the same pid.
    started: SystemTime,
}

impl JitMap {
    pub fn of(owner: Owner, origin: Origin, runtime: Option<Runtime>) -> Self {
        let (root, own_pid, started) = match origin {
            Origin::Live => {
                let age =
                    Duration::from_nanos(read_ns(ClockId::Boottime).saturating_sub(owner.start_ns));
                (
                    Root::of(owner.tid).ok(),
                    own_pid(owner.tid),
                    SystemTime::now().checked_sub(age + CLOCK_SLACK),
                )
            }
            _ => (
                Root::at("/").ok().filter(|_| origin.is_this_boot()),
                None,
                None,
            ),
        };
        let mut map = Self {
            pid: owner.pid,
            runtime,
            directory: root.and_then(|root| root.below("/tmp".as_ref()).ok()),
            name: format!("perf-{}.map", own_pid.unwrap_or(owner.pid)).into(),
            first_seen: None,
            started: started.unwrap_or(SystemTime::UNIX_EPOCH),
        };
        map.first_seen = map.open();
        map
    }

    fn open(&self) -> Option<File> {
        let file = self.directory.as_ref()?.open(&self.name).ok()?;
        (file.metadata().ok()?.modified().ok()? >= self.started).then_some(file)
    }

    /// `None` if the process has no map.
    pub fn names(&self, addresses: BTreeSet<u64>) -> Option<BTreeMap<u64, String>> {
        let (latest, mut bytes) = (self.open(), Vec::new());
        let mut file = latest.as_ref().or(self.first_seen.as_ref())?;
        file.rewind().ok()?;
        file.take(MAX_MAP_BYTES).read_to_end(&mut bytes).ok()?;
        Some(look_up(&String::from_utf8_lossy(&bytes), addresses))
    }

    /// What would give the process a map.
    pub fn remedy(&self) -> Option<(&'static str, String)> {
        let pid = self.pid;
        match self.runtime? {
            Runtime::Jvm => Some((
                "java_names",
                format!(
                    "the Java frames of process {pid} have no names: start it with `-XX:+PreserveFramePointer`, and run `jcmd {pid} Compiler.perfmap` before the profile ends"
                ),
            )),
            Runtime::Node => Some((
                "node_names",
                format!(
                    "the JavaScript frames of process {pid} have no names: start it with `node --perf-basic-prof --interpreted-frames-native-stack`"
                ),
            )),
            Runtime::Python(_) => None,
        }
    }
}

/// Each line is `START SIZE NAME`. Where code was replaced, the later line wins.
fn look_up(text: &str, mut addresses: BTreeSet<u64>) -> BTreeMap<u64, String> {
    let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
    let symbols = text.lines().rev().filter_map(|line| {
        let (start, rest) = line.trim().split_once(' ')?;
        let (size, name) = rest.trim_start().split_once(' ')?;
        let start = hex(start)?;
        Some((start..start.checked_add(hex(size)?)?, name.trim()))
    });
    let mut names = BTreeMap::new();
    for (range, name) in symbols {
        while let Some(&address) = addresses.range(range.clone()).next() {
            addresses.remove(&address);
            names.insert(address, name.to_owned());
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
            let names = look_up(&text, (0..80).collect());
            for address in 0..80 {
                let last = lines.iter().rposition(|&(start, size)| (start..start + size).contains(&address));
                prop_assert_eq!(names.get(&address).cloned(), last.map(|index| format!("JS:*f a.js:{index}")));
            }
        }
    }
}
