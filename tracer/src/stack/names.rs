//! Names frames, a file at a time, so that one file's debug data is in memory at once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use super::frame::Place;
use super::module::Module;
use super::runtime::Runtime;
use super::stacks::FrameId;
use super::symbols::Symbols;
use super::{Frame, Origin, StackId, Stacks, Walker, kernel};
use crate::model::{Layer, Legend, Name, Profile, UnnamedFile};
use crate::perf::maps::MappedFile;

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

/// How the names start in the libraries that Rust, C++ and Go link into a program itself.
const STANDARD_LIBRARIES: [&str; 7] = [
    "std::", "core::", "<std::", "<core::", "<alloc::", "runtime.", "syscall.",
];

/// Which of a stack's kernel frames are not its thread's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Trim {
    Nothing,
    /// Those of the hook that took it.
    Hook,
    /// Those too that an interrupt only happened to be above.
    Interrupt,
}

#[derive(Default)]
pub struct Names {
    /// A frame's function, and then those that were inlined in it.
    by_frame: HashMap<FrameId, Vec<Name>>,
    /// A function that it calls inlined may have been seen in its own right too. See [`Self::legend`].
    pub legend: Legend,
    /// The names that are known as functions in their own right.
    outlined: HashSet<Name>,
    /// What would give more frames their names.
    pub remedies: BTreeMap<String, String>,
}

/// A frame, its address or offset, and that of the instruction that it stands for.
#[derive(Clone, Copy)]
struct Wanted {
    id: FrameId,
    shown: u64,
    instruction: u64,
}

impl Names {
    /// Only the stacks in `used` can be asked for later.
    pub fn new(walker: &Walker, stacks: &Stacks, used: impl Iterator<Item = StackId>) -> Self {
        let mut names = Self::default();
        names.learn(walker, stacks, used);
        names
    }

    pub fn knows(&self, stacks: &Stacks, stack: StackId) -> bool {
        stacks.ids(stack).all(|id| self.by_frame.contains_key(&id))
    }

    /// Names more stacks.
    pub fn learn(&mut self, walker: &Walker, stacks: &Stacks, used: impl Iterator<Item = StackId>) {
        let mut new = stacks.frames_of(used);
        new.retain(|id| !self.by_frame.contains_key(id));
        let mut in_kernel = Vec::new();
        let mut in_files: HashMap<&Rc<MappedFile>, Vec<Wanted>> = HashMap::default();
        let mut in_jits: BTreeMap<Option<u32>, Vec<Wanted>> = BTreeMap::new();
        for &id in &new {
            let wanted = |&shown: &u64, &is_return: &bool| Wanted {
                id,
                shown,
                instruction: shown.wrapping_sub(is_return.into()),
            };
            match stacks.frame(id) {
                Frame::Named(name) => self.set(id, name.clone()),
                Frame::Kernel {
                    address,
                    place,
                    is_return,
                } => in_kernel.push((wanted(address, is_return), place)),
                Frame::File {
                    place: (file, offset),
                    is_return,
                } => in_files
                    .entry(file)
                    .or_default()
                    .push(wanted(offset, is_return)),
                Frame::Jit {
                    map,
                    address,
                    is_return,
                } => in_jits
                    .entry(*map)
                    .or_default()
                    .push(wanted(address, is_return)),
                Frame::Python { function, line } => {
                    let name = Name::from(format!("{} ({}:{line})", function.name, function.file));
                    let whole = format!("{} ({})", function.name, function.file);
                    self.legend
                        .python_functions
                        .insert(name.clone(), whole.into());
                    self.set(id, name);
                }
            }
        }
        self.name_kernel(walker, &in_kernel);
        self.name_files(walker, in_files);
        (in_jits.into_iter()).for_each(|(map, frames)| self.name_jit(walker, map, &frames));
        for id in new {
            let layer = stacks.frame(id).layer();
            for name in &self.by_frame[&id] {
                let is_standard = STANDARD_LIBRARIES
                    .iter()
                    .any(|start| name.starts_with(start));
                let layer = if is_standard { Layer::System } else { layer };
                (self.legend.layers)
                    .extend((layer != Layer::Program).then(|| (name.clone(), layer)));
            }
        }
    }

    fn set(&mut self, id: FrameId, name: impl Into<Name>) {
        self.by_frame.insert(id, vec![name.into()]);
    }

    fn name_kernel(&mut self, walker: &Walker, frames: &[(Wanted, &Option<Place>)]) {
        let origin = walker.modules.origin;
        let addresses = frames.iter().map(|(frame, _)| frame.instruction);
        let symbols = kernel::names(addresses.filter(|_| origin.is_this_boot()));
        for (frame, place) in frames {
            let name = match (symbols.get(&frame.instruction), place) {
                (Some(name), _) => name.clone(),
                (None, Some((file, offset))) => within(file, *offset),
                (None, None) if origin == Origin::Live => "[kernel]".into(),
                (None, None) => anonymous(frame.shown),
            };
            self.set(frame.id, name);
        }
        if symbols.is_empty() && !frames.is_empty() && origin == Origin::Live {
            let reason = "kernel frames have no names without CAP_SYSLOG: use sudo";
            self.remedies.insert("kernel_symbols".into(), reason.into());
        }
    }

    fn name_files(&mut self, walker: &Walker, files: HashMap<&Rc<MappedFile>, Vec<Wanted>>) {
        let mut by_module: HashMap<*const Module, (&Module, Vec<_>)> = HashMap::default();
        for (file, frames) in files {
            match walker.modules.get(file) {
                Ok(module) => by_module
                    .entry(Rc::as_ptr(module))
                    .or_insert((module, Vec::new()))
                    .1
                    .push((file, frames)),
                Err(reason) => {
                    frames
                        .iter()
                        .for_each(|frame| self.set(frame.id, within(file, frame.shown)));
                    self.note_unnamed(file, reason.into(), frames.len(), false);
                }
            }
        }
        for (module, files) in by_module.into_values() {
            let symbols = Symbols::of(module);
            for (file, frames) in files {
                let named = frames
                    .iter()
                    .filter(|frame| self.name_in(module, &symbols, file, **frame))
                    .count();
                if named < frames.len() {
                    self.note_unnamed(file, symbols.lack(), frames.len() - named, named > 0);
                }
            }
            if matches!(module.runtime, Some(Runtime::Python(_)))
                && walker.modules.origin != Origin::Live
            {
                let reason = "a recording doesn't hold Python's frames: profile the live process to see them";
                self.remedies.insert("python_frames".into(), reason.into());
            }
        }
    }

    /// Returns whether the frame has a name. If not, it is known by where its function starts.
    fn name_in(
        &mut self,
        module: &Module,
        symbols: &Symbols,
        file: &MappedFile,
        frame: Wanted,
    ) -> bool {
        let address = module.segments.address_of(frame.instruction);
        if address.is_some_and(|address| module.is_stub(address)) {
            self.set(frame.id, "[plt]");
            return true;
        }
        let Some(found) = address.and_then(|address| symbols.at(address)) else {
            let start = address.and_then(|address| module.function_start(address));
            self.set(
                frame.id,
                within(file, start.or(address).unwrap_or(frame.shown)),
            );
            return false;
        };
        let found: Vec<Name> = found.into_iter().map(Name::from).collect();
        self.outlined.extend(found.first().cloned());
        self.legend.inlined.extend(found.iter().skip(1).cloned());
        self.by_frame.insert(frame.id, found);
        true
    }

    fn note_unnamed(
        &mut self,
        file: &MappedFile,
        reason: String,
        frames: usize,
        has_some_names: bool,
    ) {
        // What the kernel maps by itself is in no file that could be installed.
        if !file.path().is_absolute() {
            return;
        }
        let path = file.last_path().to_string_lossy().into();
        let known = self
            .legend
            .unnamed_files
            .entry(path)
            .or_insert(UnnamedFile {
                reason,
                frames: 0,
                has_some_names,
            });
        known.frames += frames;
        known.has_some_names |= has_some_names;
    }

    fn name_jit(&mut self, walker: &Walker, map: Option<u32>, frames: &[Wanted]) {
        let map = map.map(|place| &walker.jit_maps[place as usize]);
        let addresses: BTreeSet<_> = frames.iter().map(|frame| frame.instruction).collect();
        let symbols = map.and_then(|map| map.names(addresses));
        if let Some((key, remedy)) = map
            .filter(|_| symbols.is_none())
            .and_then(|map| map.remedy())
        {
            self.remedies.entry(key.into()).or_insert(remedy);
        }
        for frame in frames {
            let name = symbols
                .as_ref()
                .and_then(|symbols| symbols.get(&frame.instruction));
            self.set(
                frame.id,
                name.cloned().unwrap_or_else(|| anonymous(frame.shown)),
            );
        }
    }

    /// Outermost first.
    pub fn of(&self, stacks: &Stacks, stack: StackId, trim: Trim) -> Vec<Name> {
        let ids: Vec<_> = stacks.ids(stack).collect();
        let mut names: Vec<_> = ids
            .iter()
            .flat_map(|id| self.by_frame[id].iter().rev().cloned())
            .collect();
        let is_one_of =
            |starts: &[&str], name: &Name| starts.iter().any(|start| name.starts_with(start));
        let kernel_depth = ids
            .iter()
            .take_while(|&&id| stacks.frame(id).is_in_kernel())
            .count();
        if trim == Trim::Interrupt
            && let Some(entry) = names[..kernel_depth]
                .iter()
                .position(|name| is_one_of(&INTERRUPT_ENTRIES, name))
        {
            names.drain(entry + 1..kernel_depth);
        }
        if trim != Trim::Nothing {
            let own = names
                .iter()
                .take(kernel_depth)
                .rposition(|name| is_one_of(&OWN_FRAMES, name));
            names.drain(..own.map_or(0, |last| last + 1));
        }
        names.dedup_by(|a, b| a == b && &**a == "[kernel]");
        names.reverse();
        names
    }

    /// What is known of the frames, besides their names.
    pub fn legend(&self) -> Legend {
        let mut legend = self.legend.clone();
        legend.inlined.retain(|name| !self.outlined.contains(name));
        legend
    }

    /// Gives a profile what is known of its frames, and what would name the rest.
    pub fn explain(self, profile: &mut Profile) {
        profile.legend = self.legend();
        profile.health.unavailable.extend(self.remedies);
    }
}

fn within(file: &MappedFile, address: u64) -> String {
    format!(
        "{}+{address:#x}",
        file.last_path().file_name().unwrap_or_default().display()
    )
}

fn anonymous(address: u64) -> String {
    format!("[anonymous]+{address:#x}")
}
