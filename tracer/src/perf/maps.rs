//! What each process had mapped, as a recording goes on.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::metadata::Metadata;
use super::record::{Mmap, Record, TaskId};

pub(super) const KERNEL: &[u8] = b"[kernel.kallsyms]";
const UNSWEPT_FILES: usize = 1 << 16;

/// A mapped file, as the recording names it. Equal ones are shared, so the pointer identifies it.
#[derive(Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
pub(crate) struct MappedFile {
    path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    pub device: Option<[u32; 2]>,
    pub inode: Option<u64>,
    pub kind: FileKind,
}

#[derive(Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "cli", derive(serde::Serialize, serde::Deserialize))]
pub(crate) enum FileKind {
    User,
    /// The kernel's image. Offsets count from `anchor`, a symbol, which undoes KASLR. If the
    /// recording has none, they are the addresses themselves.
    Kernel {
        anchor: Option<String>,
    },
    Module,
}

impl MappedFile {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }

    /// Without the kernel's mark of a deleted file.
    pub fn last_path(&self) -> &Path {
        let path = self.path.strip_suffix(b" (deleted)").unwrap_or(&self.path);
        Path::new(OsStr::from_bytes(path))
    }

    pub fn is_anonymous(&self) -> bool {
        let starts: [&[u8]; 6] = [
            b"//anon",
            b"[anon",
            b"[heap",
            b"[stack",
            b"/dev/zero",
            b"/anon_hugepage",
        ];
        self.path.is_empty() || starts.iter().any(|start| self.path.starts_with(start))
    }

    pub fn is_in_memory(&self) -> bool {
        self.path.starts_with(b"/memfd:")
    }

    /// Whether a file's build id is the recorded one, which may be padded or cut to 20 bytes.
    pub fn has_build_id(&self, actual: &[u8]) -> bool {
        let padded = |id: &[u8]| -> [u8; 20] {
            std::array::from_fn(|index| id.get(index).copied().unwrap_or(0))
        };
        self.build_id
            .as_deref()
            .is_some_and(|recorded| padded(recorded) == padded(actual))
    }

    pub fn build_id_hex(&self) -> Option<String> {
        self.build_id.as_deref().map(hex)
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Mapping {
    pub start: u64,
    pub end: u64,
    /// What to add to an address for its offset in the file.
    bias: u64,
    pub file: Rc<MappedFile>,
    /// The number that its reader has given the file, once it has found which that is. Until then it is 0.
    pub module: Cell<u64>,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }
}

/// Mappings that don't overlap, by start address.
type Space = BTreeMap<u64, Mapping>;

#[derive(Default)]
struct Process {
    /// Shared with the parent until either maps something.
    space: Rc<Space>,
    /// Those that have been seen. A process that is older than the records has others too.
    threads: HashSet<u32>,
    has_leader_exited: bool,
    /// Whether every mapping has been told.
    is_complete: bool,
}

impl Process {
    fn has_exited(&self) -> bool {
        self.has_leader_exited && self.threads.is_empty()
    }
}

pub(crate) struct Maps {
    build_ids: HashMap<Vec<u8>, Vec<u8>>,
    files: HashSet<Rc<MappedFile>>,
    files_to_sweep_at: usize,
    kernel: Space,
    processes: HashMap<u32, Process>,
    /// A process runs on for a moment after its exit is recorded, so it is forgotten only later.
    exited: std::collections::VecDeque<u32>,
}

impl Maps {
    pub fn new(metadata: &Metadata) -> Self {
        Self {
            build_ids: metadata.build_ids.clone(),
            files: HashSet::default(),
            files_to_sweep_at: UNSWEPT_FILES,
            kernel: Space::new(),
            processes: HashMap::default(),
            exited: Default::default(),
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &Rc<MappedFile>> {
        self.files.iter()
    }

    pub fn apply(&mut self, record: &Record) {
        match *record {
            Record::Mmap(ref mmap) => self.map(mmap, false),
            Record::Comm {
                task,
                is_exec: true,
                ..
            } => {
                self.processes.insert(
                    task.pid,
                    Process {
                        threads: [task.tid].into_iter().collect(),
                        is_complete: true,
                        ..Process::default()
                    },
                );
            }
            Record::Fork {
                child,
                parent,
                time_ns,
            } => {
                if child.pid != parent.pid && time_ns.is_some() {
                    let inherit = |parent: &Process| Process {
                        space: parent.space.clone(),
                        is_complete: parent.is_complete,
                        ..Process::default()
                    };
                    let process = self.processes.get(&parent.pid).map(inherit);
                    (self.processes).insert(child.pid, process.unwrap_or_default());
                }
                self.processes
                    .entry(child.pid)
                    .or_default()
                    .threads
                    .insert(child.tid);
            }
            Record::Comm { task, .. } => drop(
                self.processes
                    .entry(task.pid)
                    .or_default()
                    .threads
                    .insert(task.tid),
            ),
            Record::Exit { task, .. } => self.exit(task),
            _ => {}
        }
    }

    pub fn find(&self, pid: u32, address: u64) -> Option<&Mapping> {
        let spaces = self
            .processes
            .get(&pid)
            .map(|process| &*process.space)
            .into_iter()
            .chain([&self.kernel]);
        let mut below = spaces.filter_map(|space| Some(space.range(..=address).next_back()?.1));
        below.find(|mapping| address < mapping.end)
    }

    pub fn of(&self, pid: u32) -> impl Iterator<Item = &Mapping> {
        let process = self.processes.get(&pid);
        process
            .into_iter()
            .flat_map(|process| process.space.values())
    }

    /// Every process's, each with its pid.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Mapping)> {
        let pids = self.processes.keys();
        pids.flat_map(|&pid| self.of(pid).map(move |mapping| (pid, mapping)))
    }

    pub fn has(&self, pid: u32) -> bool {
        self.processes.contains_key(&pid)
    }

    pub fn is_complete(&self, pid: u32) -> bool {
        (self.processes.get(&pid)).is_some_and(|process| process.is_complete)
    }

    /// Some mappings of any process may not have been told.
    pub fn doubt(&mut self) {
        (self.processes.values_mut()).for_each(|process| process.is_complete = false);
    }

    /// Takes a list of all that a process has mapped now. What it no longer has stays, for samples from before.
    pub fn complete(&mut self, pid: u32, mmaps: &[Mmap]) {
        mmaps.iter().for_each(|mmap| self.map(mmap, true));
        self.processes.entry(pid).or_default().is_complete = true;
    }

    /// Drops a process's mappings that overlap none of these.
    pub fn keep_only(&mut self, pid: u32, mmaps: &[Mmap]) {
        let is_kept = |mapping: &Mapping| {
            (mmaps.iter()).any(|it| it.start < mapping.end && mapping.start < it.start + it.len)
        };
        if let Some(process) = self.processes.get_mut(&pid) {
            Rc::make_mut(&mut process.space).retain(|_, mapping| is_kept(mapping));
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(u32) -> bool) {
        self.processes.retain(|&pid, _| is_kept(pid));
    }

    fn exit(&mut self, task: TaskId) {
        const KEPT_AFTER_EXIT: usize = 4096;
        if let Some(process) = self.processes.get_mut(&task.pid) {
            process.threads.remove(&task.tid);
            process.has_leader_exited |= task.tid == task.pid;
            self.exited.extend(process.has_exited().then_some(task.pid));
        }
        if self.exited.len() > KEPT_AFTER_EXIT
            && let Some(pid) = self.exited.pop_front()
            && self.processes.get(&pid).is_some_and(Process::has_exited)
        {
            self.processes.remove(&pid);
        }
    }

    /// One that `is_listed` may have been told before.
    fn map(&mut self, mmap: &Mmap, is_listed: bool) {
        let (mut start, end) = (mmap.start, mmap.start.saturating_add(mmap.len));
        let (path, kind, bias) = match (mmap.pid, mmap.path.strip_prefix(KERNEL)) {
            (TaskId::NONE, Some(anchor)) => {
                // The offset is the anchor's address. Old recorders start the mapping at 0.
                start = start.max(mmap.offset);
                let anchor = (!anchor.is_empty() && mmap.offset != 0)
                    .then(|| String::from_utf8_lossy(anchor).into_owned());
                let bias = if anchor.is_some() {
                    mmap.offset.wrapping_neg()
                } else {
                    0
                };
                (KERNEL, FileKind::Kernel { anchor }, bias)
            }
            (TaskId::NONE, None) => (mmap.path, FileKind::Module, start.wrapping_neg()),
            _ => (mmap.path, FileKind::User, mmap.offset.wrapping_sub(start)),
        };
        let build_id = mmap
            .build_id
            .map(<[u8]>::to_vec)
            .or_else(|| self.build_ids.get(path).cloned());
        let file = Rc::new(MappedFile {
            path: path.to_vec(),
            build_id,
            device: mmap.device,
            inode: mmap.inode,
            kind,
        });
        let file = self.files.get(&file).cloned().unwrap_or(file);
        // Before the set grows large, it drops the files that nothing maps or has sampled.
        if self.files.len() >= self.files_to_sweep_at {
            self.files.retain(|file| Rc::strong_count(file) > 1);
            self.files_to_sweep_at = UNSWEPT_FILES.max(2 * self.files.len());
        }
        self.files.insert(file.clone());
        let space = match mmap.pid {
            TaskId::NONE => &mut self.kernel,
            pid => Rc::make_mut(&mut self.processes.entry(pid).or_default().space),
        };
        let is_same = |old: &Mapping| (old.end, old.bias) == (end, bias) && old.file == file;
        if start < end && !(is_listed && space.get(&start).is_some_and(is_same)) {
            overlay(
                space,
                Mapping {
                    start,
                    end,
                    bias,
                    file,
                    module: Cell::new(0),
                },
            );
        }
    }
}

/// Puts a mapping over whatever was there, as `MAP_FIXED` does.
fn overlay(space: &mut Space, new: Mapping) {
    let start = new.start;
    while let Some((&old_start, old)) = space.range(..new.end).next_back()
        && old.end > start
    {
        let old = old.clone();
        space.remove(&old_start);
        if old_start < start {
            space.insert(
                old_start,
                Mapping {
                    end: start,
                    ..old.clone()
                },
            );
        }
        if old.end > new.end {
            space.insert(
                new.end,
                Mapping {
                    start: new.end,
                    ..old
                },
            );
        }
    }
    space.insert(start, new);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_process_whose_first_threads_were_never_seen_outlives_any_number_of_later_ones() {
        let (mut maps, leader) = (Maps::new(&Metadata::default()), TaskId { pid: 1, tid: 1 });
        let code = Mmap {
            pid: 1,
            start: 0,
            len: 9,
            offset: 0,
            path: b"/a",
            build_id: None,
            device: None,
            inode: None,
        };
        maps.complete(1, &[code]);
        let come_and_go = |maps: &mut Maps, child: TaskId| {
            maps.apply(&Record::Fork {
                child,
                parent: leader,
                time_ns: Some(0),
            });
            maps.apply(&Record::Exit {
                task: child,
                time_ns: 0,
            });
        };
        (2..10_000).for_each(|tid| come_and_go(&mut maps, TaskId { pid: 1, tid }));
        assert!(maps.find(1, 5).is_some() && maps.is_complete(1));
        maps.apply(&Record::Exit {
            task: leader,
            time_ns: 0,
        });
        (2..10_000).for_each(|tid| come_and_go(&mut maps, TaskId { pid: tid, tid }));
        assert!(!maps.has(1));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn an_address_belongs_to_the_last_mapping_that_covered_it(
            mmaps in prop::collection::vec((0..64u64, 0..32u64, 0..1000u64), 0..12),
        ) {
            let mut maps = Maps::new(&Metadata::default());
            for &(start, len, offset) in &mmaps {
                maps.apply(&Record::Mmap(Mmap { pid: 1, start, len, offset, path: b"/a", build_id: None, device: None, inode: None }));
            }
            for address in 0..100 {
                let last = mmaps.iter().rfind(|&&(start, len, _)| (start..start + len).contains(&address));
                let expected = last.map(|&(start, _, offset)| address - start + offset);
                prop_assert_eq!(maps.find(1, address).map(|mapping| mapping.offset_of(address)), expected);
            }
        }
    }
}
