//! The jobs that read a live interpreter: a sleeping thread's frames, and the names, files and lines of code objects.

use std::path::Path;

use bytemuck::Zeroable;
use serde::{Deserialize, Serialize};
use tracer_common::python::{self, BYTES_START, Interpreter, LENGTH, STRING_STATE, Stack};

use super::layout::Layout;
use super::lines;
use crate::host::process::Memory;
use crate::model::{Frame, Layer, Name, SourceLine, Symbol};
use crate::stack::runtime::hooks::Words;
use crate::worker::{Job, PathFd, pod};

const MAX_THREADS: usize = 1 << 16;
const MAX_NAME_BYTES: u64 = 16 << 10;
const MAX_LINE_TABLE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct ReadStack {
    pub(super) layout: Layout,
    pub(super) tid: u32,
    pub(super) thread_pointer: u64,
}

#[derive(Serialize, Deserialize)]
pub struct FoundStack(#[serde(with = "pod")] pub(super) Stack);

impl Job for ReadStack {
    type Reply = Option<FoundStack>;

    fn run(self, _: u64) -> Self::Reply {
        let (memory, mut state) = (Memory::of(self.tid).ok()?, 0);
        let (words, interpreter) = (Words(&memory), self.layout.interpreter);
        (interpreter.find_thread(&words, self.thread_pointer, &mut state, MAX_THREADS))
            .then_some(())?;
        let mut stack = Stack::zeroed();
        interpreter.walk(&words, state, &mut stack, |code| {
            interpreter.fingerprint(&words, code)
        });
        Some(FoundStack(stack))
    }
}

#[derive(Serialize, Deserialize)]
pub struct ReadCodes {
    pub(super) layout: Layout,
    /// The second can stand in for a fork that has exited.
    pub(super) tids: [u32; 2],
    /// Their addresses and fingerprints.
    pub(super) codes: Vec<(u64, u32)>,
}

impl Job for ReadCodes {
    type Reply = Vec<Option<Code>>;

    fn run(self, _: u64) -> Self::Reply {
        let read = |&(address, fingerprint): &(u64, u32)| {
            (self.tids.iter()).find_map(|&tid| Code::read(tid, &self.layout, address, fingerprint))
        };
        self.codes.iter().map(read).collect()
    }
}

#[derive(Serialize, Deserialize)]
pub struct Code {
    name: String,
    path: Name,
    /// The end of the path.
    file: String,
    first_line: u32,
    #[serde(with = "serde_bytes")]
    lines: Vec<u8>,
}

impl Code {
    /// `None` unless the object is still the one that was sampled, before it is read and after.
    fn read(tid: u32, layout: &Layout, address: u64, fingerprint: u32) -> Option<Self> {
        let offsets = &layout.interpreter;
        let unchanged = || {
            let memory = Memory::of(tid).ok()?;
            (offsets.fingerprint(&Words(&memory), address) == fingerprint).then_some(memory)
        };
        let memory = unchanged()?;
        let field = |offset: u32| memory.word(address.checked_add(offset.into())?);
        let text = |offset| string(&memory, field(offset)?, offsets);
        let (name, path) = (text(offsets.code_name)?, text(offsets.code_file)?);
        let table = field(offsets.code_lines)?;
        let len = memory
            .word(table.checked_add(LENGTH.into())?)
            .filter(|&len| len <= MAX_LINE_TABLE_BYTES)?;
        let (first_line, lines) = (
            field(offsets.code_first_line)?,
            memory.bytes(table + BYTES_START, len as usize)?,
        );
        unchanged()?;
        Some(Self {
            name,
            file: within_package(tid, &path).into(),
            path: path.into(),
            first_line: first_line as u32,
            lines,
        })
    }

    pub(super) fn size(&self) -> usize {
        size_of::<Self>() + self.lines.len() + self.name.len() + self.path.len() + self.file.len()
    }

    /// `None` for the frame that 3.13 puts under each `__init__`, which is no part of the program.
    pub(super) fn frame(&self, layout: &Layout, frame: &python::Frame) -> Option<Frame> {
        let first_instruction = frame.code.wrapping_add(layout.code_instructions.into());
        // A frame that has not begun points before its first instruction.
        let line = match layout.minor {
            10 => (u64::try_from(frame.instruction as i32).ok())
                .map(|at| lines::in_3_10(&self.lines, self.first_line, at)),
            _ => (frame.instruction.checked_sub(first_instruction))
                .map(|bytes| lines::from_3_11(&self.lines, self.first_line, bytes / 2)),
        };
        let (
            Self {
                name, file, path, ..
            },
            line,
        ) = (self, line.unwrap_or(self.first_line));
        let symbol = || Symbol {
            name: format!("{name} ({file}:{line})").into(),
            interpreted_function: Some(format!("{name} ({file})").into()),
            source: Some(SourceLine {
                path: path.clone(),
                line,
            }),
            layer: layer(path),
            ..Symbol::default()
        };
        (file != "__init__").then(|| symbol().into())
    }
}

/// A compact `str`, whose characters follow its header, in one, two or four bytes each.
pub fn string(memory: &Memory, object: u64, offsets: &Interpreter) -> Option<String> {
    const COMPACT: u64 = 1 << 5;
    let state = memory.word(object.checked_add(STRING_STATE.into())?)?;
    let width = Some(state as usize >> 2 & 7).filter(|width| matches!(width, 1 | 2 | 4))?;
    let (start, length) = offsets.characters(&Words(memory), object);
    (state & COMPACT != 0 && length <= MAX_NAME_BYTES).then_some(())?;
    let bytes = memory.bytes(start, length as usize)?;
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
    let (path, root) = (Path::new(file), PathFd::root_of(tid).ok());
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
