//! Reads a function's name, file and lines from its code object in a live process.

use std::path::Path;
use std::rc::Rc;

use tracer_common::python;

use super::layout::Layout;
use super::lines;
use crate::host::process::{Memory, Root};
use crate::model::Layer;
use crate::stack::Frame;
use crate::stack::frame::PythonFunction;

const MAX_NAME_CHARACTERS: u64 = 4096;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;

/// Lets the walk that the hooks use read a process from outside.
pub struct Words<'a>(pub &'a Memory);

impl python::Memory for Words<'_> {
    fn word(&self, address: u64) -> u64 {
        self.0.word(address).unwrap_or(0)
    }
}

pub struct Code {
    function: Rc<PythonFunction>,
    first_line: u32,
    lines: Vec<u8>,
}

impl Code {
    /// `None` unless the object is still the one that was sampled.
    pub fn read(tid: u32, layout: &Layout, frame: &python::Frame) -> Option<Self> {
        let (memory, offsets) = (Memory::of(tid).ok()?, &layout.interpreter);
        let field = |offset: u32| memory.word(frame.code.checked_add(offset.into())?);
        (offsets.fingerprint(&Words(&memory), frame.code) == frame.fingerprint).then_some(())?;
        let text = |offset| string(&memory, field(offset)?, layout.minor);
        let (name, file) = (text(offsets.code_name)?, text(offsets.code_file)?);
        let table = field(layout.code_lines)?;
        let len = memory
            .word(table.checked_add(16)?)
            .filter(|&len| len <= MAX_LINE_TABLE_BYTES)?;
        Some(Self {
            function: Rc::new(PythonFunction {
                name,
                file: within_package(tid, &file).into(),
                layer: layer(&file),
            }),
            first_line: field(offsets.code_first_line)? as u32,
            lines: memory.bytes(table + 32, len as usize)?,
        })
    }

    pub fn size(&self) -> usize {
        size_of::<Self>() + self.lines.len() + self.function.name.len() + self.function.file.len()
    }

    /// `None` for the frame that 3.13 puts under each `__init__`, which is no part of the program.
    pub fn frame(&self, layout: &Layout, frame: &python::Frame) -> Option<Frame> {
        let first_instruction = frame.code.wrapping_add(layout.code_instructions.into());
        // A frame that has not begun points before its first instruction.
        let line = match layout.minor {
            10 => (u64::try_from(frame.instruction as i32).ok())
                .map(|at| lines::in_3_10(&self.lines, self.first_line, at)),
            _ => (frame.instruction.checked_sub(first_instruction))
                .map(|bytes| lines::from_3_11(&self.lines, self.first_line, bytes / 2)),
        };
        (self.function.file != "__init__").then(|| Frame::Python {
            function: self.function.clone(),
            line: line.unwrap_or(self.first_line),
        })
    }
}

/// A compact `str`, whose characters follow its header, in one, two or four bytes each.
fn string(memory: &Memory, object: u64, minor: u8) -> Option<String> {
    const COMPACT: u64 = 1 << 5;
    const ASCII: u64 = 1 << 6;
    let len = memory
        .word(object.checked_add(16)?)
        .filter(|&len| len <= MAX_NAME_CHARACTERS)?;
    let state = memory
        .word(object + 32)
        .filter(|state| state & COMPACT != 0)?;
    let width = Some(state as usize >> 2 & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
    let header = match (minor >= 12, state & ASCII != 0) {
        (true, true) => 40,
        (true, false) => 56,
        (false, true) => 48,
        (false, false) => 72,
    };
    let bytes = memory.bytes(object + header, len as usize * width)?;
    let character = |unit: &[u8]| {
        let number = unit
            .iter()
            .rfold(0, |number, &byte| number << 8 | u32::from(byte));
        char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    Some(bytes.chunks(width).map(character).collect())
}

fn layer(file: &str) -> Layer {
    let is_standard =
        ["/lib/python3", "/lib64/python3", "<frozen "].map(|part| file.contains(part));
    match () {
        () if file.contains("-packages/") => Layer::Package,
        () if is_standard.contains(&true) => Layer::System,
        () => Layer::Program,
    }
}

/// A file's path from its top package on, which tells one `base.py` from another.
fn within_package(tid: u32, file: &str) -> &str {
    let (path, root) = (Path::new(file), Root::of(tid).ok());
    let is_package = |directory: &Path| {
        directory.is_absolute()
            && root
                .as_ref()
                .is_some_and(|root| root.below(&directory.join("__init__.py")).is_ok())
    };
    let outside = path
        .ancestors()
        .skip(1)
        .find(|directory| !is_package(directory));
    outside
        .and_then(|outside| path.strip_prefix(outside).ok()?.to_str())
        .unwrap_or(file)
}
