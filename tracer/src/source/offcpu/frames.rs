//! Turns samples into stacks of frames. Stack memory goes no further than this.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use anyhow::Result;
use tracer_common::stacks::{MAX_FRAMES, PAGE_BYTES, STACK_PAGES, Sample, capture, kind};

use super::mappings::Mappings;
use crate::model::Name;
use crate::stack::{self, Modules, StackMemory, SymbolTable, Unwinder};

const MAX_DEPTH: usize = 2048;
/// A thread that is already asleep can be read at leisure, so it may have a deeper stack.
const FOUND_STACK_BYTES: usize = 1 << 20;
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

/// The kernel's names and a JIT's are looked up at the end, when their tables are whole.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Frame {
    Named(Name),
    Kernel(u64),
    Jit { process: (u32, u64), address: u64 },
}

/// Innermost first.
pub type Frames = Rc<[Frame]>;

pub struct Walker {
    captured: u32,
    pub mappings: Mappings,
    modules: Modules,
    jit_maps: HashMap<(u32, u64), File>,
}

impl Walker {
    pub fn new(captured: u32) -> Result<Self> {
        Ok(Self {
            captured,
            mappings: Mappings::follow()?,
            modules: Modules::new(),
            jit_maps: HashMap::new(),
        })
    }

    /// `copy` is what follows the sample in its record.
    pub fn frames(&mut self, sample: &Sample, copy: &[u8]) -> Vec<Frame> {
        let kernel = sample.kernel.iter().take(sample.kernel_depth as usize);
        let mut frames: Vec<_> = kernel.map(|&address| Frame::Kernel(address)).collect();
        let wants_user = self.captured & (capture::USER_MEMORY | capture::USER_FRAME_POINTERS) != 0;
        if !wants_user || sample.pid == 0 || sample.registers.ip == 0 {
            return frames;
        }
        self.mappings.advance(sample.time_ns);
        self.mappings.complete(sample.pid);
        let sp = sample.registers.sp;
        let (addresses, is_whole) = if sample.kind == kind::FOUND {
            // A read stops short at the top of the stack.
            let mut bytes = vec![0; FOUND_STACK_BYTES];
            let memory = File::open(format!("/proc/{}/mem", sample.tid));
            let length = memory
                .and_then(|memory| memory.read_at(&mut bytes, sp))
                .unwrap_or(0);
            self.unwind(
                sample,
                &StackMemory {
                    start: sp,
                    bytes: &bytes[..length],
                },
            )
        } else if self.captured & capture::USER_MEMORY != 0 {
            let length = (sample.memory_bytes as usize)
                .min(STACK_PAGES * PAGE_BYTES)
                .min(copy.len());
            let start = sp - sp % PAGE_BYTES as u64;
            self.unwind(
                sample,
                &StackMemory {
                    start,
                    bytes: &copy[..length],
                },
            )
        } else {
            let depth = (sample.user_depth as usize).min(MAX_FRAMES);
            let calls = sample.user[..depth]
                .iter()
                .zip(0..)
                .map(|(&address, i)| address.wrapping_sub(i.min(1)));
            (calls.collect(), depth < MAX_FRAMES)
        };
        frames.extend(
            addresses
                .into_iter()
                .map(|address| self.frame(sample, address)),
        );
        frames.extend((!is_whole).then(|| Frame::Named("[truncated]".into())));
        frames
    }

    /// An address within each call, and whether the walk got to the outermost one.
    fn unwind(&mut self, sample: &Sample, memory: &StackMemory) -> (Vec<u64>, bool) {
        let (mut registers, mut address) =
            (Unwinder::start(&sample.registers), sample.registers.ip);
        let mut addresses = Vec::new();
        while addresses.len() < MAX_DEPTH {
            let mapping = self.mappings.maps.find(sample.pid, address);
            if mapping.is_none() && !addresses.is_empty() {
                // It is no code, so it is just a word of the stack, which must not be shown.
                break;
            }
            let place = mapping.and_then(|mapping| {
                let module = self.modules.open(&mapping.file, sample.pid)?;
                let offset = mapping.offset_of(address);
                Some((module.index, module.segments.address_of(offset)?))
            });
            addresses.push(address);
            match self
                .modules
                .unwinder
                .step(place, addresses.len() == 1, &mut registers, memory)
            {
                Ok(Some(return_address)) => address = return_address.wrapping_sub(1),
                Ok(None) => return (addresses, true),
                Err(_) => break,
            }
        }
        (addresses, false)
    }

    fn frame(&mut self, sample: &Sample, address: u64) -> Frame {
        let Some(mapping) = self.mappings.maps.find(sample.pid, address) else {
            return Frame::Named("[unknown]".into());
        };
        let path = mapping.file.path().to_string_lossy();
        let is_anonymous = ["//anon", "[anon", "[heap", "/memfd:"]
            .iter()
            .any(|start| path.starts_with(start));
        if !is_anonymous && !path.is_empty() {
            return Frame::Named(self.modules.name(
                &mapping.file,
                sample.pid,
                mapping.offset_of(address),
            ));
        }
        let process = (sample.pid, sample.process_start_ns);
        if !self.jit_maps.contains_key(&process) {
            self.jit_maps
                .extend(open_jit_map(sample.pid).map(|file| (process, file)));
        }
        Frame::Jit { process, address }
    }

    pub fn into_namer(self) -> Namer {
        let read = |(process, file): (_, File)| {
            let mut bytes = Vec::new();
            let _ = file.take(MAX_JIT_MAP_BYTES).read_to_end(&mut bytes);
            (
                process,
                SymbolTable::of_jit(&String::from_utf8_lossy(&bytes)),
            )
        };
        let has_kernel = self.captured & capture::KERNEL != 0;
        Namer {
            kernel: has_kernel.then(SymbolTable::of_kernel).unwrap_or_default(),
            jits: self.jit_maps.into_iter().map(read).collect(),
        }
    }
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
    let path = stack::within(pid, format!("/tmp/perf-{own_pid}.map").as_ref());
    path.symlink_metadata()
        .ok()
        .filter(|file| file.is_file())
        .and_then(|_| stack::open_regular(&path))
}

pub struct Namer {
    pub kernel: SymbolTable,
    jits: HashMap<(u32, u64), SymbolTable>,
}

impl Namer {
    /// Outermost first, without tracer's own frames, or those that an interrupt only happened to be above.
    pub fn names(&self, frames: &[Frame], is_interrupt: bool) -> Vec<Name> {
        let name = |frame: &Frame| -> Name {
            match frame {
                Frame::Named(name) => name.clone(),
                Frame::Kernel(address) => self
                    .kernel
                    .name(address.wrapping_sub(1))
                    .unwrap_or("[kernel]")
                    .into(),
                Frame::Jit { process, address } => {
                    match self.jits.get(process).and_then(|map| map.name(*address)) {
                        Some(name) => name.into(),
                        None => format!("[anonymous]+{address:#x}").into(),
                    }
                }
            }
        };
        let mut names: Vec<_> = frames.iter().map(name).collect();
        let is_one_of =
            |starts: &[&str], name: &Name| starts.iter().any(|start| name.starts_with(start));
        let kernel_depth = frames
            .iter()
            .take_while(|frame| matches!(frame, Frame::Kernel(_)))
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
