//! What a program is called with, when, and on which CPU.

use aya_ebpf::EbpfContext;
use aya_ebpf::helpers::generated::{bpf_get_smp_processor_id, bpf_ktime_get_ns};

use super::read::Typed;
use super::task::Task;

/// A hook's argument. The read is volatile so that it is not hoisted past a check that it exists.
#[inline(always)]
pub fn argument<T>(context: &impl EbpfContext, index: usize) -> T {
    let arguments = context.as_ptr().cast::<u64>();
    // SAFETY: the verifier checks the index, and each argument is widened to 8 little-endian bytes.
    unsafe { arguments.add(index).cast::<T>().read_volatile() }
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { bpf_get_smp_processor_id() }
}

/// The kernel's `bpf_iter__task`.
#[repr(C)]
pub struct TaskScanContext {
    _meta: u64,
    pub task: Task,
}

/// The kernel's `bpf_iter__task_file`.
#[repr(C)]
pub struct FileScanContext {
    _meta: u64,
    pub task: Typed,
    pub descriptor: u32,
    pub file: Typed,
}
