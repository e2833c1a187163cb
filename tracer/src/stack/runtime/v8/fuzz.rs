//! Reads any bytes as a heap, for the fuzzer and the property tests.

use std::hint::black_box;

use tracer_common::v8::{self, hash_code};

use super::code::Found;
use super::function::{Function, Script, function_at};
use super::heap::{Contents, Heap};
use super::layout::Layout;
use crate::stack::Arch;

pub const VERSIONS: [(u32, u32); 4] = [(10, 2), (11, 3), (12, 4), (13, 6)];

/// Memory that starts at address 0.
impl Contents for Vec<u8> {
    fn word(&self, address: u64) -> Option<u64> {
        let word = self.get(address as usize..)?.first_chunk()?;
        Some(u64::from_le_bytes(*word))
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.get(address as usize..)?.get(..length)?.into())
    }
}

/// That of one of the [`VERSIONS`], with types of its own. Each bytecode takes one byte more than its width.
pub fn layout(version: usize) -> Layout {
    let (major, minor) = VERSIONS[version];
    let mut layout = Layout::of_version(major, minor, Arch::X86_64).expect("a known version");
    let hooks = &mut layout.hooks;
    (hooks.shared_type, hooks.script_type, hooks.debug_info_type) = (128, 129, 130);
    (layout.scope_type, layout.code_type) = (131, 132);
    layout.instructions_type = if version == 0 { 132 } else { 133 };
    layout.bytecode_sizes = [[2; 16], [3; 16], [5; 16]].concat();
    layout
}

/// The first three words are a version, a pointer to a `SharedFunctionInfo`, and the address of an instruction.
pub fn heap(data: &[u8]) {
    let contents = &data.to_vec();
    let word = |address| contents.word(address).unwrap_or(0);
    let layout = &layout(word(0) as usize % VERSIONS.len());
    let (heap, shared, instruction) = (Heap::new(layout, contents), word(8), word(16));
    black_box(heap.text(shared, u16::MAX.into()));
    let Some(function) = function_at(&heap, shared) else {
        return;
    };
    let frame = v8::Frame {
        function,
        instruction,
        code_hash: hash_code(word(instruction & !7)),
        ..v8::Frame::default()
    };
    let mut offsets = vec![None];
    if let Some(Found::Code(code)) = Found::read(&heap, frame)
        && code.holds(&frame)
    {
        let calls = code.calls(&frame);
        assert_eq!(calls.last().map(|call| call.0), Some(function.id));
        offsets.extend(calls.into_iter().map(|call| call.1));
    }
    if let Some((function, script)) =
        Function::read(&heap, function).zip(Script::read(&heap, function))
    {
        for offset in offsets {
            black_box(function.frame(&script, offset));
        }
    }
}
