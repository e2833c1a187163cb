//! Tells which JavaScript function a frame of V8's belongs to.
//!
//! A frame holds only a pointer to its function, which the collector may move or free within a millisecond.
//! So the hooks follow it at the sample. The reader does the same for a thread that is asleep.

use bytemuck::{Pod, Zeroable};

use crate::stacks::{Attachment, Memory};

pub const MAX_FRAMES: usize = 1024;
/// In `Frame::bytecode_offset`.
pub const NOT_INTERPRETED: u32 = u32::MAX;

/// Byte offsets in objects, which are the same in every version. A name starts with its object.
pub const STRING_LENGTH: u32 = 12;
pub const SCRIPT_SOURCE: u32 = 8;
const SCRIPT_ID: u32 = 64;
const MAP_TYPE: u32 = 12;
const DEBUG_INFO_SCRIPT: u32 = 24;
/// Its bytecode, or else the baseline code that has it.
pub const SHARED_DATA: u32 = 8;

/// How far below the frame pointer a JavaScript frame keeps each of these.
const FRAME_CONTEXT: u64 = 8;
const FRAME_FUNCTION: u64 = 16;
const FRAME_ARGUMENT_COUNT: u64 = 24;
const FRAME_BYTECODE: u64 = 32;
const FRAME_BYTECODE_OFFSET: u64 = 40;

/// The byte offsets and types that vary. `shared` is a `SharedFunctionInfo`, which all closures of one function have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub function_shared: u32,
    pub shared_script: u32,
    pub shared_literal: u32,
    /// Baseline code's bytecode, or what optimised code knows of the functions in it.
    pub code_data: u32,
    pub bytecode_start: u32,
    pub shared_type: u32,
    pub script_type: u32,
    pub debug_info_type: u32,
    /// In `pt_regs`: the frame pointer, the register in which a call passes the function, and the link register or `ABSENT`.
    pub saved_fp: u32,
    pub saved_function: u32,
    pub saved_link: u32,
}

/// Stays the same when a function moves, and is never given to another function of its thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct FunctionId {
    /// V8's count of scripts, and the length of the source, since a thread may run several heaps that each count.
    pub script: u64,
    /// The function's number in its script. The top level is 0.
    pub literal: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Function {
    pub id: FunctionId,
    /// Where its `SharedFunctionInfo` was.
    pub shared: u64,
}

/// How a [`Frame`] was found. The reader takes only those that fit its own walk of the stack.
pub mod found {
    /// A word of the stack points to it, and the next word would be the return address.
    pub const BY_LINK: u16 = 0;
    /// The frame pointer's register points to it.
    pub const INNERMOST: u16 = 1;
    /// The same frame, with what may be the return address of a call that has made no frame of its own.
    pub const AS_CALLER: u16 = 2;
    /// A function that may be running before it has made its frame, or after it has left it. It has no `fp`.
    pub const WITHOUT_FRAME: u16 = 3;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub fp: u64,
    /// An address within the instruction that runs or has made a call.
    pub instruction: u64,
    pub function: Function,
    pub bytecode_offset: u32,
    /// Tells the code at `instruction` from later code at the same address.
    pub code_hash: u16,
    pub found: u16,
}

/// A record of the ring, which is cut off after the last frame.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub head: Attachment,
    /// Innermost first.
    pub frames: [Frame; MAX_FRAMES],
}

/// A pointer to an object has its lowest bit set, and a small integer has its value in the upper half.
#[inline(always)]
pub fn is_object(word: u64) -> bool {
    word & 0xffff_0000_0000_0007 == 1
}

#[inline(always)]
pub fn field(memory: &impl Memory, object: u64, offset: u32) -> u64 {
    memory.field(object.wrapping_sub(1), offset)
}

#[inline(always)]
pub fn type_of(memory: &impl Memory, object: u64) -> u32 {
    let mut map = field(memory, object, 0);
    // In a collection, an object that has been copied has the bare address of its copy there. The rest of it is intact.
    if map & 1 == 0 {
        map = memory.word(map);
    }
    u32::from(field(memory, map, MAP_TYPE) as u16)
}

/// Of one aligned word of machine code.
#[inline(always)]
pub fn hash_code(word: u64) -> u16 {
    (word.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48) as u16
}

impl Layout {
    /// The script that a `SharedFunctionInfo` is in. A builtin has none.
    #[inline(always)]
    pub fn script(&self, memory: &impl Memory, shared: u64) -> Option<u64> {
        let script = field(memory, shared, self.shared_script);
        match type_of(memory, script) {
            kind if kind == self.script_type => Some(script),
            // Before Node 22, a debugger or a count of coverage puts this in the script's place.
            kind if kind == self.debug_info_type => Some(field(memory, script, DEBUG_INFO_SCRIPT)),
            _ => None,
        }
    }

    /// Fills in `id`, if this is the `SharedFunctionInfo` of a function with a source.
    #[inline(always)]
    pub fn identify(&self, memory: &impl Memory, shared: u64, id: &mut FunctionId) -> Option<()> {
        (is_object(shared) && type_of(memory, shared) == self.shared_type).then_some(())?;
        let script = self.script(memory, shared)?;
        let length = field(memory, field(memory, script, SCRIPT_SOURCE), STRING_LENGTH) as u32;
        id.script = field(memory, script, SCRIPT_ID) | u64::from(length);
        id.literal = u64::try_from(field(memory, shared, self.shared_literal) as i32).ok()?;
        Some(())
    }

    /// Fills in the function of a closure, and the hash of the code at `frame.instruction`.
    #[inline(always)]
    pub fn read_closure(
        &self,
        memory: &impl Memory,
        closure: u64,
        frame: &mut Frame,
    ) -> Option<()> {
        is_object(closure).then_some(())?;
        frame.function.shared = field(memory, closure, self.function_shared);
        self.identify(memory, frame.function.shared, &mut frame.function.id)?;
        frame.code_hash = hash_code(memory.word(frame.instruction & !7));
        frame.bytecode_offset = NOT_INTERPRETED;
        Some(())
    }

    /// Fills in the rest of a frame that has its `fp` and `instruction`, if it is JavaScript's. What is below `sp` is stale.
    #[inline(always)]
    pub fn read_frame(&self, memory: &impl Memory, sp: u64, frame: &mut Frame) -> Option<()> {
        let fp = frame.fp;
        let slot = |below: u64| memory.word(fp.wrapping_sub(below));
        let has_slot = |below: u64| fp.wrapping_sub(below) >= sp;
        // V8's other frames have a small integer in the place of the context.
        let is_javascript = has_slot(FRAME_ARGUMENT_COUNT)
            && is_object(slot(FRAME_CONTEXT))
            && slot(FRAME_ARGUMENT_COUNT) as u32 <= u32::from(u16::MAX);
        is_javascript.then_some(())?;
        self.read_closure(memory, slot(FRAME_FUNCTION), frame)?;

        // It counts from the pointer to the bytecode. Compiled code keeps other things in these two slots.
        let offset = slot(FRAME_BYTECODE_OFFSET);
        if has_slot(FRAME_BYTECODE_OFFSET) && offset as u32 == 0 {
            let bytecode = slot(FRAME_BYTECODE);
            let data = field(memory, frame.function.shared, SHARED_DATA);
            if data == bytecode || field(memory, data, self.code_data) == bytecode {
                let offset = (offset >> 32) as u32;
                frame.bytecode_offset = offset.saturating_sub(self.bytecode_start.wrapping_sub(1));
            }
        }
        Some(())
    }
}
