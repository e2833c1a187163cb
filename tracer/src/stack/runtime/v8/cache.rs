//! What has been read of one thread's heap. A function is known by its id and never by its address, so nothing here goes stale.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use rustix::time::ClockId;
use tracer_common::stacks::PAGE_BYTES;
use tracer_common::v8::{self, FunctionId, NOT_INTERPRETED};

use super::code::{Code, Found};
use super::function::{Function, Script};
use super::jobs::Reader;
use crate::host::clock::read_ns;
use crate::model::Frame;
use crate::worker::Fault;

/// About what a named frame takes, and an entry of a set.
const FRAME_BYTES: usize = 320;
const ENTRY_BYTES: usize = 64;

#[derive(Default)]
pub struct Cache {
    /// About how much it holds.
    pub bytes: usize,
    /// How many times it had to read functions.
    pub misses: u64,
    scripts: HashMap<u64, Script>,
    functions: HashMap<FunctionId, Function>,
    /// By its first address.
    code: BTreeMap<u64, Code>,
    /// The instructions that were not in a function's code, with their hashes.
    not_in_code: HashSet<(FunctionId, u64, u16)>,
    /// The pages of machine code that is in no object.
    outside_heap: HashSet<u64>,
    /// When a function was last not where a sample had it. A reader that is behind would else look again for each sample, and stay behind.
    gone: HashMap<v8::Function, u64>,
    /// By a function and an offset in its script.
    frames: HashMap<(FunctionId, Option<u32>), Frame>,
}

impl Cache {
    /// Whether a frame's instruction is known to be in its function's machine code.
    pub fn has_code(&self, frame: &v8::Frame) -> bool {
        self.code(frame).is_some()
    }

    fn code(&self, frame: &v8::Frame) -> Option<&Code> {
        let (_, code) = self.code.range(..=frame.instruction).next_back()?;
        code.holds(frame).then_some(code)
    }

    /// Reads the code that these frames run, with the functions that were inlined in it.
    pub fn read_code(&mut self, reader: &Reader, mut frames: Vec<v8::Frame>) -> Result<(), Fault> {
        let page = |frame: &v8::Frame| frame.instruction / PAGE_BYTES as u64;
        let place = |frame: &v8::Frame| (frame.function.id, frame.instruction, frame.code_hash);
        let mut asked = HashSet::default();
        frames.retain(|frame| {
            !self.has_code(frame)
                && !self.is_gone(reader, frame.function)
                && !self.outside_heap.contains(&page(frame))
                && !self.not_in_code.contains(&place(frame))
                && asked.insert(place(frame))
        });
        let mut inlined = Vec::new();
        for (frame, found) in reader.read::<Found>(frames)? {
            self.bytes += ENTRY_BYTES;
            match found {
                None => self.note_gone(frame.function),
                Some(Found::Code(code)) => {
                    inlined.extend(code.inlined_functions());
                    self.add_code(code);
                }
                Some(Found::Another) => drop(self.not_in_code.insert(place(&frame))),
                Some(Found::Nothing) => drop(self.outside_heap.insert(page(&frame))),
            }
        }
        self.read_functions(reader, inlined)
    }

    /// It takes the place of any code that was at its addresses.
    fn add_code(&mut self, code: Code) {
        for (_, old) in self.code.extract_if(code.addresses.clone(), |_, _| true) {
            self.bytes -= old.size();
        }
        self.bytes += code.size();
        self.code.insert(code.addresses.start, code);
    }

    /// Reads those that are new, and their scripts.
    pub fn read_functions(&mut self, reader: &Reader, all: Vec<v8::Function>) -> Result<(), Fault> {
        let (mut functions, mut scripts) = (HashMap::default(), HashMap::default());
        for function in all.into_iter().filter(|&it| !self.is_gone(reader, it)) {
            if !self.functions.contains_key(&function.id) {
                functions.insert(function.id, function);
            }
            if !self.scripts.contains_key(&function.id.script) {
                scripts.insert(function.id.script, function);
            }
        }
        self.misses += u64::from(!functions.is_empty());
        for (key, function) in reader.read::<Function>(functions.into_values().collect())? {
            let Some(function) = function else {
                self.note_gone(key);
                continue;
            };
            self.bytes += function.size();
            self.functions.insert(key.id, function);
        }
        for (key, script) in reader.read::<Script>(scripts.into_values().collect())? {
            let Some(script) = script else {
                self.note_gone(key);
                continue;
            };
            self.bytes += script.size();
            self.scripts.insert(key.id.script, script);
        }
        Ok(())
    }

    fn is_gone(&self, reader: &Reader, function: v8::Function) -> bool {
        (self.gone.get(&function)).is_some_and(|&since_ns| reader.sampled_ns < since_ns)
    }

    fn note_gone(&mut self, function: v8::Function) {
        self.bytes += ENTRY_BYTES;
        self.gone.insert(function, read_ns(ClockId::Monotonic));
    }

    /// The functions that were inlined at a frame's instruction, innermost first, and then its own. One that was not read is `None`.
    pub fn name(&mut self, frame: &v8::Frame) -> Vec<Option<Frame>> {
        let id = frame.function.id;
        let calls = match self.code(frame) {
            Some(code) => code.calls(frame),
            None => vec![(id, self.interpreted_offset(frame))],
        };
        calls.into_iter().map(|call| self.frame(call)).collect()
    }

    fn interpreted_offset(&self, frame: &v8::Frame) -> Option<u32> {
        (frame.bytecode_offset != NOT_INTERPRETED).then_some(())?;
        let function = self.functions.get(&frame.function.id)?;
        function.positions.at(frame.bytecode_offset).offset()
    }

    fn frame(&mut self, call @ (id, offset): (FunctionId, Option<u32>)) -> Option<Frame> {
        if !self.frames.contains_key(&call) {
            let (function, script) = (self.functions.get(&id)?, self.scripts.get(&id.script)?);
            self.frames.insert(call, function.frame(script, offset));
            self.bytes += FRAME_BYTES;
        }
        self.frames.get(&call).cloned()
    }
}
