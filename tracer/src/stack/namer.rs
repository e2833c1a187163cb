//! Gives frames their names.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;

use super::frame::{Frame, Place, ProcessId};
use super::{Modules, SymbolTable, open_regular, within};
use crate::model::Name;

const MAX_JIT_MAP_BYTES: u64 = 256 << 20;
/// Each of tracer's own frames starts with one of these.
const OWN_FRAMES: [&str; 5] = [
    "bpf_prog_",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "bpf_get_stack",
];
/// Where an interrupt's frames end, and those of the thread that it interrupted begin.
const INTERRUPT_ENTRIES: [&str; 6] = [
    "asm_sysvec_",
    "asm_common_interrupt",
    "el1h_64_irq",
    "el0t_64_irq",
    "handle_softirqs",
    "__do_softirq",
];

/// Where the frames come from, which decides what on this machine may name them.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Live,
    RecordedInThisBoot,
    RecordedElsewhere,
}

pub struct Namer {
    origin: Origin,
    pub modules: Modules,
    kernel: OnceCell<SymbolTable>,
    jit_maps: HashMap<ProcessId, (File, OnceCell<SymbolTable>)>,
}

impl Namer {
    pub fn live() -> Self {
        Self {
            origin: Origin::Live,
            modules: Modules::new(),
            kernel: OnceCell::new(),
            jit_maps: HashMap::new(),
        }
    }

    pub fn recorded(is_from_this_boot: bool) -> Self {
        let origin = if is_from_this_boot {
            Origin::RecordedInThisBoot
        } else {
            Origin::RecordedElsewhere
        };
        Self {
            origin,
            ..Self::live()
        }
    }

    pub fn kernel(&self) -> &SymbolTable {
        self.kernel.get_or_init(|| match self.origin {
            Origin::RecordedElsewhere => SymbolTable::default(),
            _ => SymbolTable::of_kernel(),
        })
    }

    /// Does for a user frame what must be done while its process lives: names it, or opens its JIT's map.
    pub fn settle(&mut self, frame: Frame, process: ProcessId) -> Frame {
        let Frame::User {
            address,
            place: Some((file, offset)),
        } = &frame
        else {
            return frame;
        };
        let path = file.path().to_string_lossy();
        let is_anonymous = path.is_empty()
            || ["//anon", "[anon", "[heap", "/memfd:"]
                .iter()
                .any(|start| path.starts_with(start));
        match self.origin {
            Origin::Live if is_anonymous => {
                if !self.jit_maps.contains_key(&process) {
                    let map =
                        open_jit_map(process.0).map(|file| (process, (file, OnceCell::new())));
                    self.jit_maps.extend(map);
                }
                Frame::Jit {
                    process,
                    address: *address,
                }
            }
            Origin::Live => Frame::Named(self.modules.name(file, process.0, *offset)),
            // Only a build id, or the boot, shows that a file here is the one that was recorded.
            Origin::RecordedElsewhere if file.build_id.is_none() => frame,
            // A call chain has return addresses, and the call is before that.
            _ => Frame::Named(self.modules.name(file, process.0, offset.wrapping_sub(1))),
        }
    }

    pub fn name(&self, frame: &Frame) -> Name {
        let unnamed = |address: &u64, place: &Option<Place>, label: &str| match place {
            Some((file, offset)) => format!(
                "{}+{offset:#x}",
                file.path().file_name().unwrap_or_default().display()
            )
            .into(),
            None if self.origin == Origin::Live => label.into(),
            None => anonymous(*address),
        };
        match frame {
            Frame::Named(name) => name.clone(),
            Frame::Kernel { address, place } => (self.kernel().name(address.wrapping_sub(1)))
                .map_or_else(|| unnamed(address, place, "[kernel]"), Name::from),
            Frame::User { address, place } => unnamed(address, place, "[unknown]"),
            Frame::Jit { process, address } => {
                let map = self
                    .jit_maps
                    .get(process)
                    .map(|(file, map)| map.get_or_init(|| read_jit_map(file)));
                (map.and_then(|map| map.name(*address)))
                    .map_or_else(|| anonymous(*address), Name::from)
            }
        }
    }

    /// Outermost first, without tracer's own frames, or those that an interrupt only happened to be above.
    pub fn names(&self, frames: &[Frame], is_interrupt: bool) -> Vec<Name> {
        let mut names: Vec<_> = frames.iter().map(|frame| self.name(frame)).collect();
        let is_one_of =
            |starts: &[&str], name: &Name| starts.iter().any(|start| name.starts_with(start));
        let kernel_depth = frames
            .iter()
            .take_while(|frame| frame.is_in_kernel())
            .count();
        let own = names[..kernel_depth]
            .iter()
            .rposition(|name| is_one_of(&OWN_FRAMES, name));
        names.drain(..own.map_or(0, |last| last + 1));
        if is_interrupt
            && let Some(entry) = names
                .iter()
                .position(|name| is_one_of(&INTERRUPT_ENTRIES, name))
        {
            names.truncate(entry + 1);
        }
        names.dedup_by(|a, b| a == b && &**a == "[kernel]");
        names.reverse();
        names
    }
}

fn anonymous(address: u64) -> Name {
    format!("[anonymous]+{address:#x}").into()
}

fn read_jit_map(file: &File) -> SymbolTable {
    let mut bytes = Vec::new();
    let _ = file.take(MAX_JIT_MAP_BYTES).read_to_end(&mut bytes);
    SymbolTable::of_jit(&String::from_utf8_lossy(&bytes))
}

/// A JIT names its map by the pid that it sees, and puts it in its own `/tmp`.
fn open_jit_map(pid: u32) -> Option<File> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let own_pid = status
        .lines()
        .rev()
        .find(|line| line.starts_with("NSpid:"))?
        .split('\t')
        .next_back()?;
    let path = within(pid, format!("/tmp/perf-{own_pid}.map").as_ref());
    path.symlink_metadata()
        .ok()
        .filter(|file| file.is_file())
        .and_then(|_| open_regular(&path))
}
