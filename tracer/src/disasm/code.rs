//! The instructions between two offsets of a mapped file, through a bounded cache.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::Result;
use foldhash::HashMap;

use super::binary::{Binary, Isa};
use super::engine::Engine;
use super::flow::Flow;
use super::search;
use super::source_lines::{SourceFiles, SourceLine};
use super::span::{Ending, Origin};
use crate::perf::maps::{FileKind, MappedFile};
use crate::stack::{Detail, Locator, Module, Store, Symbols};
use crate::worker::PathFd;

/// The cache is emptied when it holds this many instructions, which is about 60 MB.
const MAX_CACHED_INSTRUCTIONS: usize = 400_000;

#[derive(Debug)]
pub(crate) struct Instruction {
    pub address: u64,
    pub text: String,
    pub source: Option<SourceLine>,
    flow: Flow,
}

/// A straight run of code.
#[derive(Debug)]
pub(crate) struct Block {
    pub file: Rc<MappedFile>,
    /// The offsets of the first and last instruction in the file.
    pub offsets: [u64; 2],
    /// The function that it starts in, and how far into it.
    pub symbol: Option<(String, u64)>,
    /// Empty without the file.
    pub instructions: Vec<Instruction>,
    /// Where an output keeps what it made of the block, for the next time that it runs.
    pub rendered: OnceCell<Vec<u8>>,
}

/// A block that ran.
pub(crate) struct Range<'a> {
    pub block: &'a Block,
    pub origin: Origin,
    pub count: u64,
    /// How often the branch that ends it was mispredicted, where that was recorded.
    pub mispredicted: Option<u64>,
}

/// Names the code of a span: its file, the recording's offsets in it, and how it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub file: usize,
    pub offsets: [u64; 2],
    pub ending: Ending,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Block(Rc<Block>),
    /// It was interrupted at its first instruction.
    Empty,
    /// A jump lies within it, so the recording lacks a branch or the code was patched.
    Crosses,
    /// Its instructions don't end where it does, or are unknown to the engine.
    Undecodable,
}

pub(super) struct CodeFile {
    pub mapped: Rc<MappedFile>,
    pub binary: Result<Binary, String>,
    pub ranges: u64,
}

pub(super) struct Code {
    locator: Locator,
    engine: Engine,
    /// It lasts as long as the command does.
    store: &'static Store,
    /// By the file's place.
    symbols: HashMap<usize, Option<Symbols<'static>>>,
    source_files: Option<SourceFiles>,
    pub files: Vec<CodeFile>,
    file_indexes: HashMap<Rc<MappedFile>, usize>,
    last_file: usize,
    cache: HashMap<Key, Outcome>,
    cached_instructions: usize,
}

impl Code {
    pub fn new(locator: Locator, objdump: Option<PathBuf>, with_source: bool) -> Self {
        Self {
            locator,
            engine: Engine::new(objdump),
            store: Box::leak(Box::default()),
            symbols: HashMap::default(),
            source_files: with_source.then(SourceFiles::default),
            files: Vec::new(),
            file_indexes: HashMap::default(),
            last_file: 0,
            cache: HashMap::default(),
            cached_instructions: 0,
        }
    }

    pub fn locator(&self) -> &Locator {
        &self.locator
    }

    /// The file's place in [`Code::files`]. It is looked for the first time.
    pub fn file_index(&mut self, mapped: &Rc<MappedFile>) -> usize {
        if !self
            .files
            .get(self.last_file)
            .is_some_and(|file| Rc::ptr_eq(&file.mapped, mapped))
        {
            self.last_file = *self.file_indexes.entry(mapped.clone()).or_insert_with(|| {
                self.files.push(CodeFile {
                    mapped: mapped.clone(),
                    binary: search::find(&self.locator, mapped),
                    ranges: 0,
                });
                self.files.len() - 1
            });
        }
        self.last_file
    }

    pub fn get(&mut self, key: Key) -> Result<Outcome> {
        if let Some(outcome) = self.cache.get(&key) {
            return Ok(outcome.clone());
        }
        if self.cached_instructions > MAX_CACHED_INSTRUCTIONS {
            self.cache.clear();
            self.cached_instructions = 0;
        }
        let outcome = self.disassemble(key)?;
        self.cached_instructions += match &outcome {
            Outcome::Block(block) => 2 + block.instructions.len(),
            _ => 1,
        };
        self.cache.insert(key, outcome.clone());
        Ok(outcome)
    }

    fn disassemble(&mut self, key: Key) -> Result<Outcome> {
        let CodeFile { mapped, binary, .. } = &self.files[key.file];
        let block = |offsets, symbol, instructions| {
            Outcome::Block(Rc::new(Block {
                file: mapped.clone(),
                offsets,
                symbol,
                instructions,
                rendered: OnceCell::new(),
            }))
        };
        let Ok(binary) = binary else {
            let is_empty = key.ending == Ending::DidNotRun && key.offsets[0] == key.offsets[1];
            return Ok(if is_empty {
                Outcome::Empty
            } else {
                block(key.offsets, None, Vec::new())
            });
        };
        let first = match mapped.kind {
            FileKind::User => binary.segments.address_of(key.offsets[0]),
            _ => key.offsets[0].checked_add(binary.anchor.unwrap_or(0)),
        };
        let Some((first, last)) = first
            .and_then(|first| Some((first, first.checked_add(key.offsets[1] - key.offsets[0])?)))
        else {
            return Ok(Outcome::Undecodable);
        };

        let isa = binary.isa_at(first);
        let decoded = self.engine.decode(binary, first, last)?.into_iter();
        let instruction = |(address, text): (u64, String)| Instruction {
            address,
            flow: Flow::of(isa, &text),
            text,
            source: None,
        };
        let mut instructions: Vec<_> = decoded.map(instruction).collect();
        if let Err(outcome) = keep_what_ran(&mut instructions, last, key.ending) {
            return Ok(outcome);
        }

        // A Thumb function's symbol has its low bit set.
        let thumb_bit = u64::from(isa == Isa::Thumb);
        let read = || read_symbols(&binary.path, self.store, self.source_files.is_some());
        let symbols = self.symbols.entry(key.file).or_insert_with(read).as_ref();
        if let Some((symbols, source_files)) = symbols.zip(self.source_files.as_mut()) {
            for instruction in &mut instructions {
                let source = symbols.source(instruction.address);
                instruction.source =
                    source.map(|it| source_files.line(Path::new(&*it.path), it.line));
            }
        }
        let symbol = symbols.and_then(|symbols| symbols.nearest(first | thumb_bit));
        let symbol = symbol.map(|(name, start)| (name, first.saturating_sub(start & !thumb_bit)));
        let start = binary
            .segments
            .place_of(first)
            .map_or(key.offsets[0], |(offset, _)| offset);
        let length = instructions
            .last()
            .map_or(0, |instruction| instruction.address.saturating_sub(first));
        Ok(block(
            [start, start.saturating_add(length)],
            symbol,
            instructions,
        ))
    }
}

fn read_symbols<'a>(path: &Path, store: &'a Store, with_lines: bool) -> Option<Symbols<'a>> {
    let (file, root) = (PathFd::at(path).ok()?, PathFd::at("/").ok()?);
    let module = Module::read(file, &std::path::absolute(path).ok()?, vec![root]).ok()?;
    let detail = if with_lines {
        Detail::Lines
    } else {
        Detail::Functions
    };
    Symbols::of(module.into(), store, detail, u64::MAX).ok()
}

/// Checks that the instructions are one straight run to `last`, and drops that one if it didn't run.
fn keep_what_ran(
    instructions: &mut Vec<Instruction>,
    last: u64,
    ending: Ending,
) -> Result<(), Outcome> {
    if instructions
        .iter()
        .any(|instruction| instruction.address < last && instruction.flow == Flow::Leaves)
    {
        return Err(Outcome::Crosses);
    }
    let at_last = instructions
        .last()
        .filter(|instruction| instruction.address == last);
    let ran = match (ending, at_last.ok_or(Outcome::Undecodable)?.flow) {
        (Ending::DidNotRun, _) => false,
        (Ending::Ran, _) | (_, Flow::Unknown | Flow::SystemCall) => true,
        (Ending::RanIfBranch, flow) => flow != Flow::Continues,
        (Ending::RanIfSystemCall, _) => false,
    };
    if !ran {
        instructions.pop();
    }
    if instructions.is_empty() {
        Err(Outcome::Empty)
    } else {
        Ok(())
    }
}

impl Block {
    /// The pieces between its conditional branches, as distances from its start.
    pub(super) fn pieces(&self) -> impl Iterator<Item = [u64; 2]> {
        let pieces = self
            .instructions
            .split_inclusive(|instruction| instruction.flow == Flow::MayLeave);
        pieces.map(|piece| {
            [&piece[0], &piece[piece.len() - 1]]
                .map(|edge| edge.address - self.instructions[0].address)
        })
    }
}
