//! Sends the current thread's Python frames to the reader.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use tracer_common::python::{Interpreter, Stack};
use tracer_common::stacks::{Attachment, kind};

use crate::config::config;
use crate::kernel::read::UserMemory;
use crate::maps::{PYTHON_THREADS, PYTHONS, SAMPLES, element};

/// With more threads than this, the search goes on at the next sample.
const SEARCH_STEPS: usize = 128;

/// Before 6.8 the verifier walks an exported function even if nothing calls it, so each starts here.
#[inline(always)]
fn interpreter(image: u64) -> Option<&'static Interpreter> {
    if config!(stacks) == 0 {
        return None;
    }
    // SAFETY: the map is preallocated, so even a deleted value stays readable.
    unsafe { PYTHONS.get(image) }
}

/// The address of the current thread's state, or 0.
///
/// Exported, as the next two are, so that the verifier walks each alone. In one function,
/// 6.1 walks the second loop again for each way out of the first, and gives up.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn find_python_thread(slot: u32, image: u64, thread_pointer: u64) -> u64 {
    if let Some(interpreter) = interpreter(image)
        && let Some(state) = element(&PYTHON_THREADS, slot)
        && interpreter.find_thread(&UserMemory, thread_pointer, state, SEARCH_STEPS)
    {
        return *state;
    }
    0
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn fingerprint_python(image: u64, code: u64) -> u32 {
    interpreter(image).map_or(0, |interpreter| interpreter.fingerprint(&UserMemory, code))
}

#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn emit_python(tid: u32, image: u64, state: u64, time_ns: u64) -> u32 {
    let Some(interpreter) = interpreter(image).filter(|_| state != 0) else {
        return 0;
    };
    let Some(mut record) = SAMPLES.reserve_bytes(size_of::<Stack>(), 0) else {
        return 0;
    };
    // SAFETY: the record is aligned and large enough, and any bytes are a valid stack.
    let stack = unsafe { &mut *record.as_mut_ptr().cast::<Stack>() };
    stack.head = Attachment {
        kind: kind::PYTHON,
        time_ns,
        tid: tid.into(),
    };
    interpreter.walk(&UserMemory, state, stack, |code| {
        fingerprint_python(image, code)
    });
    record.submit(BPF_RB_NO_WAKEUP.into());
    1
}
