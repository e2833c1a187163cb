//! Room in which to make a sample's attachment, whose length is known only once it is made.

use aya_ebpf::bindings::BPF_RB_NO_WAKEUP;
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use tracer_common::stacks::Scratch;

use crate::config::config;
use crate::kernel::context::this_cpu;
use crate::maps::{SAMPLES, SCRATCH, element};

/// This CPU's room, as a type of which any bytes are a valid value. Each hook that samples has interrupts off, so it has the room to itself.
///
/// Before 6.8 the verifier walks an exported function even if nothing calls it, so each starts here.
#[inline(always)]
pub fn scratch<T>() -> Option<&'static mut T> {
    const { assert!(size_of::<T>() <= size_of::<Scratch>()) };
    if config!(stacks) == 0 {
        return None;
    }
    let room: *mut Scratch = element(&SCRATCH, this_cpu())?;
    // SAFETY: the room is aligned and large enough.
    Some(unsafe { &mut *room.cast() })
}

/// Puts the first bytes of a record in the ring. If that is full, so that this fails, the sample is counted as lost.
#[inline(always)]
pub fn send<T>(record: &T, bytes: usize) {
    // The compiler would drop a bound that it can prove, and the verifier can't.
    let bytes = core::hint::black_box(bytes).min(size_of::<T>());
    let (ring, record) = (&raw const SAMPLES, core::ptr::from_ref(record));
    // SAFETY: a map's address is its handle, and the helper only reads the record.
    unsafe {
        let (ring, record) = (ring.cast_mut().cast(), record.cast_mut().cast());
        bpf_ringbuf_output(ring, record, bytes as u64, BPF_RB_NO_WAKEUP.into());
    }
}
