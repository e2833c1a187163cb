//! Walks CPython's frames, which live on the heap, so that a copy of the stack doesn't hold them.
//!
//! The hooks walk those of the current thread. The reader walks those of a thread that is asleep.

use bytemuck::{Pod, Zeroable};

use crate::abi::ABSENT;
use crate::stacks::{Attachment, Memory};

pub const MAX_FRAMES: usize = 192;
/// A `pthread_t` is the thread pointer on x86-64, and lies just below it on arm64.
const PTHREAD_BYTES: u64 = 4096;

/// In `str` and `bytes` objects.
pub const LENGTH: u32 = 16;
pub const BYTES_START: u64 = 32;
pub const STRING_STATE: u32 = 32;

/// A fingerprint takes in this many words from the end of a name or a table.
const TAIL_WORDS: u64 = 8;

/// Where one interpreter is, and the byte offsets in its structures. A name starts with its structure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Interpreter {
    /// The address of `_PyRuntime.interpreters.main`.
    pub main: u64,
    pub interpreter_threads: u32,
    pub thread_next: u32,
    pub thread_id: u32,
    /// The pointer to the structure that holds `current_frame`, or `ABSENT` if the thread state holds it.
    pub thread_frame_holder: u32,
    pub current_frame: u32,
    /// Before 3.12, where only a list of `CFrame`s ties frames to the C stack. Otherwise `ABSENT`.
    pub thread_c_frame: u32,
    pub c_frame_previous: u32,
    pub frame_previous: u32,
    pub frame_code: u32,
    pub frame_instruction: u32,
    /// `is_entry` in 3.11, and `owner` after it.
    pub frame_marker: u32,
    pub code_name: u32,
    pub code_file: u32,
    pub code_first_line: u32,
    pub code_lines: u32,
    /// Where the characters of a `str` start: of an ASCII one, and of any other.
    pub string_starts: [u16; 2],
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub address: u64,
    pub code: u64,
    pub instruction: u64,
    /// See [`Interpreter::fingerprint`].
    pub fingerprint: u32,
    pub marker: u32,
}

/// A record of the ring.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Stack {
    pub head: Attachment,
    pub depth: u32,
    pub c_depth: u32,
    /// Innermost first.
    pub frames: [Frame; MAX_FRAMES],
    pub c_frames: [u64; MAX_FRAMES],
}

impl Interpreter {
    /// Looks through up to `steps` thread states for the one that runs code for this thread pointer.
    ///
    /// It starts at `position` unless that is 0, and leaves it at the state or where to go on.
    #[inline(always)]
    pub fn find_thread(
        &self,
        memory: &impl Memory,
        thread_pointer: u64,
        position: &mut u64,
        steps: usize,
    ) -> bool {
        let first = memory.field(memory.word(self.main), self.interpreter_threads);
        let mut state = if *position == 0 { first } else { *position };
        let start = state;
        for _ in 0..steps {
            let is_own =
                thread_pointer.wrapping_sub(memory.field(state, self.thread_id)) < PTHREAD_BYTES;
            // A state that is made for a new thread has its creator's id at first, but no frame.
            if is_own && self.innermost_frame(memory, state) != 0 {
                *position = state;
                return true;
            }
            state = memory.field(state, self.thread_next);
            if state == 0 {
                state = first;
            }
            if state == start {
                break;
            }
        }
        *position = state;
        false
    }

    #[inline(always)]
    fn innermost_frame(&self, memory: &impl Memory, state: u64) -> u64 {
        let holder = match self.thread_frame_holder {
            ABSENT => state,
            offset => memory.field(state, offset),
        };
        memory.field(holder, self.current_frame)
    }

    /// Fills in the frames of a thread state. `fingerprint` gives a code object's.
    #[inline(always)]
    pub fn walk(
        &self,
        memory: &impl Memory,
        state: u64,
        stack: &mut Stack,
        fingerprint: impl Fn(u64) -> u32,
    ) {
        (stack.depth, stack.c_depth) = (0, 0);
        let mut address = self.innermost_frame(memory, state);
        for (frame, depth) in stack.frames.iter_mut().zip(1..) {
            if address == 0 {
                break;
            }
            // From 3.14 the low bits are tags.
            let code = memory.field(address, self.frame_code) & !7;
            frame.address = address;
            frame.code = code;
            frame.instruction = memory.field(address, self.frame_instruction);
            frame.fingerprint = fingerprint(code);
            frame.marker = memory.field(address, self.frame_marker) as u8 as u32;
            stack.depth = depth;
            address = memory.field(address, self.frame_previous);
        }
        if self.thread_c_frame == ABSENT {
            return;
        }
        let mut address = memory.field(state, self.thread_c_frame);
        for (c_frame, depth) in stack.c_frames.iter_mut().zip(1..) {
            if address == 0 {
                break;
            }
            (*c_frame, stack.c_depth) = (address, depth);
            address = memory.field(address, self.c_frame_previous);
        }
    }

    /// Tells a code object from a later one at its address, which the reader would otherwise name in its place.
    ///
    /// The later one's strings are likely to be at the old addresses too, so it goes by what they hold.
    #[inline(always)]
    pub fn fingerprint(&self, memory: &impl Memory, code: u64) -> u32 {
        let first_line = memory.field(code, self.code_first_line) as u32;
        let name = self.characters(memory, memory.field(code, self.code_name));
        let hash = mix_tail(memory, first_line.into(), name);
        let file = self.characters(memory, memory.field(code, self.code_file));
        let hash = mix_tail(memory, hash, file);
        let lines = memory.field(code, self.code_lines);
        let lines = (lines.wrapping_add(BYTES_START), memory.field(lines, LENGTH));
        mix_tail(memory, hash, lines) as u32
    }

    /// The address of a compact `str`'s characters, and their length in bytes. Each takes one, two or four.
    #[inline(always)]
    pub fn characters(&self, memory: &impl Memory, string: u64) -> (u64, u64) {
        const ASCII: u64 = 1 << 6;
        let (state, [ascii, other]) = (memory.field(string, STRING_STATE), self.string_starts);
        let start = if state & ASCII != 0 { ascii } else { other };
        let length = memory.field(string, LENGTH).wrapping_mul(state >> 2 & 7);
        (string.wrapping_add(start.into()), length)
    }
}

/// Adds the length and the last bytes of some memory to a hash. It reads a word at a time, since the hooks have no stack to spare.
#[inline(always)]
fn mix_tail(memory: &impl Memory, hash: u64, (start, length): (u64, u64)) -> u64 {
    let mix = |hash: u64, word: u64| {
        (hash ^ word)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(32)
    };
    let (mut hash, mut left) = (mix(hash, length), length);
    for _ in 0..TAIL_WORDS {
        let word = memory.word(start.wrapping_add(left).wrapping_sub(8));
        if left < 8 {
            // What lies before the start may change.
            return mix(hash, word >> 8 >> (56 - 8 * left));
        }
        (hash, left) = (mix(hash, word), left - 8);
    }
    hash
}
