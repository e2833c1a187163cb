//! Reads a function's machine code, for its lines and the functions that were inlined in it.
//!
//! A function doesn't point to all of its code: a loop that was optimised as it ran has its own, and old code runs on until it returns.
//! So code is found from an instruction, by looking back for its header.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use tracer_common::v8::{self, FunctionId, SHARED_DATA, hash_code};

use super::function::{bytecode_positions, function_at, unmoved};
use super::heap::Heap;
use super::positions::{Position, Positions};
use crate::worker::pod;

/// Of the first instruction, on arm64. x86-64's is twice that.
const ALIGNMENT: u64 = 32;
/// The size of a page of V8's heap. Optimised code that is larger has no lines past this.
const MAX_SEARCH_BYTES: u64 = 256 << 10;
const MAX_CODE_BYTES: u32 = 8 << 20;
const MAX_INLINED_CALLS: usize = 1 << 10;

/// From Node 20, the instructions and their `Code` are two objects.
const INSTRUCTIONS_CODE: u32 = 8;
const CODE_START: u32 = 40;
const KIND: u64 = 15;
/// From Node 24, optimised code points to its function through another object.
const WRAPPER_SHARED: u32 = 8;

/// What was found at a frame's instruction.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Found {
    Code(Code),
    /// Code that is not that of the frame's function.
    Another,
    /// No object of the heap. It is WebAssembly, or a copy of the builtins.
    Nothing,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub addresses: Range<u64>,
    #[serde(with = "pod")]
    owner: FunctionId,
    /// One for each word.
    hashes: Vec<u16>,
    positions: Positions,
    inlined: Vec<InlinedCall>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct InlinedCall {
    #[serde(with = "pod")]
    callee: v8::Function,
    from: Position,
}

/// A `Code` object, and where its instructions are.
struct Header {
    code: u64,
    addresses: Range<u64>,
}

impl Found {
    /// `None` if the function or its instruction is no longer what was sampled.
    pub fn read(heap: &Heap, frame: v8::Frame) -> Option<Self> {
        let shared = unmoved(heap, frame.function)?;
        (hash_code(heap.contents.word(frame.instruction & !7)?) == frame.code_hash).then_some(())?;
        // A function keeps its baseline code, which may be large.
        let baseline = Header::of(heap, heap.get(shared, SHARED_DATA)?);
        let baseline = baseline.filter(|it| it.addresses.contains(&frame.instruction));
        let code = if let Some(header) = baseline {
            let positions = baseline_positions(heap, header.code).unwrap_or_default();
            Code::new(heap, header, frame.function.id, positions, Vec::new())?
        } else {
            let Some(header) = Header::before(heap, frame.instruction) else {
                return Some(Self::Nothing);
            };
            let data = header.optimised_data(heap, shared);
            let Some(data) = data.filter(|_| header.addresses.contains(&frame.instruction)) else {
                return Some(Self::Another);
            };
            let table = heap.byte_array(heap.get(header.code, heap.layout.code.positions)?)?;
            let (positions, inlined) = (Positions::decode(&table)?, inlined_calls(heap, data)?);
            Code::new(heap, header, frame.function.id, positions, inlined)?
        };
        Some(Self::Code(code))
    }
}

impl Header {
    fn of(heap: &Heap, code: u64) -> Option<Self> {
        let layout = heap.layout;
        let code = heap.of_type(code, layout.code_type)?;
        let start = match layout.instructions_type == layout.code_type {
            true => code - 1 + u64::from(layout.code.instructions_header),
            false => heap.get(code, CODE_START)?,
        };
        let size = Some(heap.get(code, layout.code.size)? as u32);
        let size = size.filter(|&size| size <= MAX_CODE_BYTES)?;
        Some(Self {
            code,
            addresses: start..start.checked_add(size.into())?,
        })
    }

    /// That of the last code that starts at or before an address.
    fn before(heap: &Heap, address: u64) -> Option<Self> {
        let layout = heap.layout;
        let starting_at = |start: u64, object: u64| {
            let object = heap.of_type(object, layout.instructions_type)?;
            let code = match layout.instructions_type == layout.code_type {
                true => object,
                false => heap.get(object, INSTRUCTIONS_CODE)?,
            };
            Self::of(heap, code).filter(|it| it.addresses.start == start)
        };
        for back in (0..MAX_SEARCH_BYTES).step_by(ALIGNMENT as usize) {
            let start = (address - address % ALIGNMENT).checked_sub(back)?;
            let object = start.checked_sub(layout.code.instructions_header.into())? + 1;
            if v8::is_object(heap.get(object, 0)?)
                && let Some(header) = starting_at(start, object)
            {
                return Some(header);
            }
        }
        None
    }

    /// V8's `DeoptimizationData`, if this is optimised code of that function.
    fn optimised_data(&self, heap: &Heap, shared: u64) -> Option<u64> {
        let layout = heap.layout;
        let kind = heap.get(self.code, layout.code.flags)? & KIND;
        (kind > layout.code.baseline_kind.into()).then_some(())?;
        let data = heap.get(self.code, layout.hooks.code_data)?;
        let function = heap.element(data, layout.code.function_index)?;
        let function = (heap.of_type(function, layout.hooks.shared_type))
            .or_else(|| heap.get(function, WRAPPER_SHARED))?;
        (function == shared).then_some(data)
    }
}

fn baseline_positions(heap: &Heap, code: u64) -> Option<Positions> {
    let layout = heap.layout;
    let bytecode = heap.get(code, layout.hooks.code_data)?;
    let lengths = heap.byte_array(heap.get(code, layout.code.positions)?)?;
    let positions = bytecode_positions(heap, bytecode)?;
    positions.of_baseline(&lengths, &heap.bytecode(bytecode)?, &layout.bytecode_sizes)
}

fn inlined_calls(heap: &Heap, data: u64) -> Option<Vec<InlinedCall>> {
    let layout = heap.layout.code;
    let literals = heap.element(data, layout.literals_index)?;
    let calls = heap.byte_array(heap.element(data, layout.function_index + 1)?)?;
    let calls = calls.as_chunks::<16>().0.iter().take(MAX_INLINED_CALLS);
    let read = |call: &[u8; 16]| {
        let [from, index]: [u64; 2] = bytemuck::pod_read_unaligned(call);
        let callee = heap.element(literals, index as u32);
        InlinedCall {
            // One with no source, such as a function of WebAssembly, is left out of the frames.
            callee: (callee.and_then(|shared| function_at(heap, shared))).unwrap_or_default(),
            from: Position(from),
        }
    };
    Some(calls.map(read).collect())
}

impl Code {
    fn new(
        heap: &Heap,
        Header { addresses, .. }: Header,
        owner: FunctionId,
        positions: Positions,
        inlined: Vec<InlinedCall>,
    ) -> Option<Self> {
        let length = (addresses.end - addresses.start).next_multiple_of(8);
        let bytes = heap.contents.bytes(addresses.start, length as usize)?;
        let words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        Some(Self {
            addresses,
            owner,
            hashes: words.map(hash_code).collect(),
            positions,
            inlined,
        })
    }

    pub fn size(&self) -> usize {
        let parts = size_of_val(&self.hashes[..]) + size_of_val(&self.inlined[..]);
        size_of::<Self>() + parts + self.positions.size()
    }

    /// Whether a frame's instruction is in this code, and not in other code that has taken its place.
    pub fn holds(&self, frame: &v8::Frame) -> bool {
        let word = frame.instruction.wrapping_sub(self.addresses.start) / 8;
        self.owner == frame.function.id && self.hashes.get(word as usize) == Some(&frame.code_hash)
    }

    pub fn inlined_functions(&self) -> impl Iterator<Item = v8::Function> {
        (self.inlined.iter().map(|call| call.callee)).filter(|callee| callee.shared != 0)
    }

    /// The functions at the instruction of a frame that it holds, innermost first, each with its offset in its script.
    pub fn calls(&self, frame: &v8::Frame) -> Vec<(FunctionId, Option<u32>)> {
        let offset = frame.instruction - self.addresses.start;
        let (mut calls, mut position) = (Vec::new(), self.positions.at(offset as u32));
        // A call is inlined before those within it, so a false table can't make this go round.
        let mut outer = &self.inlined[..];
        while let Some(index) = position.inlined_call() {
            let Some(call) = outer.get(index) else {
                return vec![(self.owner, None)];
            };
            if call.callee.shared != 0 {
                calls.push((call.callee.id, position.offset()));
            }
            (position, outer) = (call.from, &outer[..index]);
        }
        calls.push((self.owner, position.offset()));
        calls
    }
}
