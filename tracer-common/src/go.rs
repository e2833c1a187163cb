//! Finds the goroutine for which one of Go's threads works while it is on its own stack.
//!
//! A thread leaves a goroutine's stack to call C, to make that stack larger, and for parts of the runtime.
//! The callers are then on the heap, where a copy of the thread's stack doesn't reach.

use bytemuck::{Pod, Zeroable};

use crate::stacks::{Attachment, Memory};

/// How much of a goroutine's stack is copied.
pub const STACK_BYTES: usize = 52 << 10;

/// Byte offsets that are the same in every version. `g` is a goroutine, and `m` a thread.
const G_STACK_LOW: u32 = 0;
const G_STACK_HIGH: u32 = 8;
const G_M: u32 = 48;
const G_SAVED_SP: u32 = 56;
const G_SAVED_IP: u32 = 64;
/// The `g` that stands for the thread's own stack.
const M_G0: u32 = 0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    /// From the thread pointer to the current `g`.
    pub tls_g: i32,
    /// The place in `pt_regs` of the register that has it instead, or `ABSENT`.
    pub saved_g: u32,
    pub m_goroutine: u32,
    pub g_saved_link: u32,
}

/// Where a goroutine will go on. It is all zeros if the thread works for none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Goroutine {
    pub ip: u64,
    pub sp: u64,
    /// arm64's link register.
    pub link: u64,
    /// The end of its stack.
    pub top: u64,
}

/// A record of the ring, which is cut off after the last byte of the stack.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Stack {
    pub head: Attachment,
    pub goroutine: Goroutine,
    /// From `sp` up.
    pub bytes: [u8; STACK_BYTES],
}

impl Goroutine {
    #[inline(always)]
    pub fn copied_bytes(&self) -> usize {
        self.top.wrapping_sub(self.sp).min(STACK_BYTES as u64) as usize
    }
}

/// Whether a word points to a `g` that is on a thread.
pub fn is_g(memory: &impl Memory, g: u64) -> bool {
    let m = memory.field(g, G_M);
    let has_stack = memory.field(g, G_STACK_LOW) < memory.field(g, G_STACK_HIGH);
    has_stack && m != 0 && memory.field(memory.field(m, M_G0), G_M) == m
}

impl Layout {
    #[inline(always)]
    pub fn g_in_tls(&self, memory: &impl Memory, thread_pointer: u64) -> u64 {
        memory.word(thread_pointer.wrapping_add_signed(self.tls_g.into()))
    }

    /// Fills in `goroutine`, if the current `g` is that of the thread's own stack.
    #[inline(always)]
    pub fn read(&self, memory: &impl Memory, g: u64, goroutine: &mut Goroutine) -> Option<()> {
        let m = memory.field(g, G_M);
        (m != 0 && memory.field(m, M_G0) == g).then_some(())?;
        // Each field of no goroutine reads as 0.
        let left = memory.field(m, self.m_goroutine);
        goroutine.ip = memory.field(left, G_SAVED_IP);
        goroutine.sp = memory.field(left, G_SAVED_SP);
        goroutine.link = memory.field(left, self.g_saved_link);
        goroutine.top = memory.field(left, G_STACK_HIGH);
        // A stack that grows gets its new bounds a moment before its new pointer.
        let is_within = (memory.field(left, G_STACK_LOW)..goroutine.top).contains(&goroutine.sp);
        (left == 0 || (is_within && memory.field(left, G_M) == m)).then_some(())
    }
}
