//! Sends the functions of the current thread's JavaScript frames to the reader.
//!
//! V8 keeps frame pointers, but the libraries that it calls may not, and then the chain has no start.
//! So each word of the stack that points up the stack is tried as a link to a frame. The reader knows which are real.
//!
//! The functions are exported, so that the verifier walks each alone, and it needs each result to be used. Those that add frames return how many.
//! The chains of calls are short, since the hooks leave only 192 bytes of their stack.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_common::abi::ABSENT;
use tracer_common::stacks::{Attachment, DEEP_STACK_PAGES, Memory, PAGE_BYTES, capture, kind};
use tracer_common::v8::{Frame, Layout, MAX_FRAMES, Stack, found};

use super::attachment::{scratch, send};
use super::memory_cache::{CachedMemory, MemoryCache};
use crate::config::{config, layout};
use crate::kernel::read::probe_read;
use crate::maps::V8_LAYOUTS;

const STACK_BYTES: u64 = (DEEP_STACK_PAGES * PAGE_BYTES) as u64;
/// The stack is read in aligned blocks of this size.
const BLOCK_BYTES: u64 = 128;

#[repr(C)]
struct Scan {
    cache: MemoryCache,
    stack: Stack,
    depth: usize,
    sp: u64,
    /// The next link in the chain of frame pointers.
    chain: u64,
    layout: Layout,
    block: [u64; BLOCK_BYTES as usize / 8],
}

impl Scan {
    /// Keeps the frame at `fp` if it is JavaScript's.
    #[inline(always)]
    fn add_frame(&mut self, fp: u64, instruction: u64, found: u16) -> Option<()> {
        let frame = self.stack.frames.get_mut(self.depth)?;
        (frame.fp, frame.instruction, frame.found) = (fp, instruction, found);
        self.layout.read_frame(&CachedMemory, self.sp, frame)?;
        self.depth += 1;
        Some(())
    }

    #[inline(always)]
    fn add_closure(&mut self, closure: u64, instruction: u64) -> Option<()> {
        let frame = self.stack.frames.get_mut(self.depth)?;
        (frame.fp, frame.instruction, frame.found) = (0, instruction, found::WITHOUT_FRAME);
        self.layout.read_closure(&CachedMemory, closure, frame)?;
        self.depth += 1;
        Some(())
    }
}

/// Returns 0 unless the reader has found V8 in the image. `registers` is the address of the thread's `pt_regs`.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn begin_v8(tid: u32, image: u64, registers: u64, time_ns: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    let Some(layout) = (unsafe { V8_LAYOUTS.get(image) }) else {
        return 0;
    };
    scan.stack.head = Attachment {
        kind: kind::V8,
        time_ns,
        tid: tid.into(),
    };
    scan.cache.clear();
    (scan.depth, scan.layout) = (0, *layout);
    scan.sp = probe_read(registers, layout!(pt_regs_sp));
    scan.chain = probe_read(registers, layout.saved_fp);
    1
}

/// Goes on from [`begin_v8`], which returned `has_begun`. `last` is the last address of the stack that is copied.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn emit_v8(has_begun: u32, registers: u64, last: u64) -> u32 {
    let Some(scan) = scratch::<Scan>().filter(|_| has_begun != 0) else {
        return 0;
    };
    let (mut added, mut block) = (add_v8_innermost(registers), scan.sp & !(BLOCK_BYTES - 1));
    for _ in 0..STACK_BYTES / BLOCK_BYTES {
        if block > last {
            break;
        }
        added += scan_v8_block(block);
        block += BLOCK_BYTES;
    }
    if added != 0 {
        let unused = MAX_FRAMES.saturating_sub(scan.depth) * size_of::<Frame>();
        send(&scan.stack, size_of::<Stack>() - unused);
    }
    added
}

/// Adds all that the running instruction may belong to.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_innermost(registers: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    let ip = probe_read(registers, layout!(pt_regs_ip));
    let mut added = add_v8_frame(ip, found::INNERMOST.into());
    if added != 0 {
        let add_caller = |to: u64| add_v8_frame(to.wrapping_sub(1), found::AS_CALLER.into());
        added += match scan.layout.saved_link {
            // A prologue's first instruction pushes the frame pointer below the return address.
            ABSENT => {
                add_caller(CachedMemory.word(scan.sp)) + add_caller(CachedMemory.field(scan.sp, 8))
            }
            link => add_caller(probe_read(registers, link)),
        };
    }
    added += add_v8_closure(probe_read(registers, scan.layout.saved_function), ip);
    // An epilogue leaves its function just below the stack pointer: before it pops the frame pointer, and after that on x86-64 and on arm64.
    let add_left = |below: u64| add_v8_closure(CachedMemory.word(scan.sp.wrapping_sub(below)), ip);
    added + add_left(16) + add_left(24) + add_left(32)
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn scan_v8_block(start: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    // SAFETY: the helper accepts any address, and fills just the block.
    unsafe {
        let block = scan.block.as_mut_ptr().cast();
        bpf_probe_read_user(block, BLOCK_BYTES as u32, start as *const _);
    }
    let (mut added, mut link) = (0, start);
    for &word in &scan.block {
        if word.wrapping_sub(start) < STACK_BYTES {
            added += add_v8_link(link, word);
        }
        link = link.wrapping_add(8);
    }
    added
}

/// The word at `link` holds `fp`.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_link(link: u64, fp: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    // With `--call-graph fp` the reader has only return addresses, and takes the frames in their order.
    let is_wanted = link == scan.chain || config!(stacks) & capture::USER_MEMORY != 0;
    if !is_wanted || link < scan.sp || fp <= link {
        return 0;
    }
    scan.chain = fp;
    let instruction = CachedMemory.field(link, 8).wrapping_sub(1);
    let added = scan.add_frame(fp, instruction, found::BY_LINK);
    added.is_some().into()
}

/// Adds the frame at the start of the chain.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_frame(instruction: u64, found: u32) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    let added = scan.add_frame(scan.chain, instruction, found as u16);
    added.is_some().into()
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_closure(closure: u64, instruction: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    scan.add_closure(closure, instruction).is_some().into()
}
