//! Sends the functions of the current thread's JavaScript frames to the reader.
//!
//! V8 keeps frame pointers, but the libraries that it calls may not, and then the chain has no start.
//! So each word of the stack that points up the stack is tried as a link to a frame. The reader knows which are real.
//!
//! The functions are exported, so that the verifier walks each alone.

use core::hint::black_box;

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_common::abi::ABSENT;
use tracer_common::stacks::{Attachment, DEEP_STACK_PAGES, Memory, PAGE_BYTES, capture, kind};
use tracer_common::v8::{Frame, Layout, MAX_FRAMES, Stack, found};

use super::attachment::{scratch, send};
use crate::config::{config, layout};
use crate::kernel::read::{UserMemory, probe_read};
use crate::maps::V8_LAYOUTS;

const STACK_BYTES: u64 = (DEEP_STACK_PAGES * PAGE_BYTES) as u64;

#[repr(C)]
struct Scan {
    stack: Stack,
    depth: usize,
    sp: u64,
    /// The next link in the chain of frame pointers.
    chain: u64,
    layout: Layout,
    page: [u64; PAGE_BYTES / 8],
}

impl Scan {
    /// Keeps a frame if `read` can fill it in.
    #[inline(always)]
    fn add(&mut self, read: impl FnOnce(&Layout, &mut Frame) -> Option<()>) -> Option<()> {
        read(&self.layout, self.stack.frames.get_mut(self.depth)?)?;
        self.depth += 1;
        Some(())
    }
}

/// `registers` is the address of the thread's `pt_regs`, and `stack_bytes` counts from the start of `sp`'s page.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn emit_v8(
    tid: u32,
    image: u64,
    registers: u64,
    stack_bytes: u64,
    time_ns: u64,
) -> u32 {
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
    (scan.depth, scan.layout) = (0, *layout);
    scan.sp = probe_read(registers, layout!(pt_regs_sp));
    scan.chain = probe_read(registers, layout.saved_fp);
    // Each result is kept, or LLVM would drop it and the verifier would miss it.
    black_box(add_v8_innermost(registers));
    let first_page = scan.sp & !(PAGE_BYTES as u64 - 1);
    for offset in (0..STACK_BYTES).step_by(PAGE_BYTES) {
        if offset <= stack_bytes {
            black_box(scan_v8_page(first_page + offset));
        }
    }
    if scan.depth != 0 {
        let unused = MAX_FRAMES.saturating_sub(scan.depth) * size_of::<Frame>();
        send(&scan.stack, size_of::<Stack>() - unused);
    }
    1
}

/// Adds all that the running instruction may belong to.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_innermost(registers: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    let (fp, sp) = (scan.chain, scan.sp);
    let ip = probe_read(registers, layout!(pt_regs_ip));
    if add_v8_frame(fp, ip, found::INNERMOST.into()) != 0 {
        let add_caller = |return_address: u64| {
            let instruction = return_address.wrapping_sub(1);
            black_box(add_v8_frame(fp, instruction, found::AS_CALLER.into()));
        };
        if scan.layout.saved_link == ABSENT {
            add_caller(UserMemory.word(sp));
            // A prologue's first instruction pushes the frame pointer.
            add_caller(UserMemory.field(sp, 8));
        } else {
            add_caller(probe_read(registers, scan.layout.saved_link));
        }
    }
    let entering = probe_read(registers, scan.layout.saved_function);
    black_box(add_v8_closure(entering, ip));
    // An epilogue leaves its function just below the stack pointer: before it pops the frame pointer, and after that on x86-64 and on arm64.
    for below in [16, 24, 32] {
        let leaving = UserMemory.word(sp.wrapping_sub(below));
        black_box(add_v8_closure(leaving, ip));
    }
    1
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn scan_v8_page(start: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    // SAFETY: the helper accepts any address, and fills just the page.
    unsafe {
        let page = scan.page.as_mut_ptr().cast();
        bpf_probe_read_user(page, PAGE_BYTES as u32, start as *const _);
    }
    let mut link = start;
    for &word in &scan.page {
        if word.wrapping_sub(start) < STACK_BYTES {
            black_box(add_v8_link(link, word));
        }
        link = link.wrapping_add(8);
    }
    1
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
    let instruction = UserMemory.field(link, 8).wrapping_sub(1);
    add_v8_frame(fp, instruction, found::BY_LINK.into())
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_frame(fp: u64, instruction: u64, found: u32) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    let sp = scan.sp;
    let added = scan.add(|layout, frame| {
        (frame.fp, frame.instruction, frame.found) = (fp, instruction, found as u16);
        layout.read_frame(&UserMemory, sp, frame)
    });
    added.is_some().into()
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn add_v8_closure(closure: u64, instruction: u64) -> u32 {
    let Some(scan) = scratch::<Scan>() else {
        return 0;
    };
    let added = scan.add(|layout, frame| {
        (frame.fp, frame.instruction, frame.found) = (0, instruction, found::WITHOUT_FRAME);
        layout.read_closure(&UserMemory, closure, frame)
    });
    added.is_some().into()
}
