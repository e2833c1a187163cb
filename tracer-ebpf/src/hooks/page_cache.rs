//! Counts the times that a thread brings back a part of a file that reclaim has just evicted.
//!
//! The kernel's count of refaults takes in what was evicted yesterday. Its count of the recent ones is
//! missing under cgroup v1, leaves out `read` under MGLRU, and stays near 0 where no page is used twice.

use aya_ebpf::macros::btf_tracepoint;
use aya_ebpf::programs::BtfTracePointContext;

use crate::config::{layout, mode};
use crate::features::wait_context::{note_fault, own_wait_context};
use crate::kernel::context::{argument, now};
use crate::kernel::read::probe_read;
use crate::kernel::site::mix;
use crate::kernel::task::Task;

/// Pages are remembered by the chunk, since they may come back in folios of another size.
const CHUNK_PAGES: u64 = 64;
/// Time is kept in ticks of about a second.
const TICK_NS: u64 = 1 << 30;
const RECENT_TICKS: u32 = 60;

/// By a chunk's hash: its tag in the high half, and the tick of its eviction in the low. A later chunk takes the place.
static mut EVICTED: [u64; CHUNKS] = [0; CHUNKS];
const CHUNKS: usize = 1 << 15;

/// The place of a folio's chunk, and its tag, which is never 0.
#[inline(always)]
fn chunk(folio: u64) -> (*mut u64, u32) {
    let mapping = probe_read(folio, layout!(files.page_mapping));
    let index: u64 = probe_read(folio, layout!(files.page_index));
    let hash = mix(mix(0, mapping), index / CHUNK_PAGES);
    let first = (&raw mut EVICTED).cast::<u64>();
    (
        first.wrapping_add(hash as usize % CHUNKS),
        (hash >> 32) as u32 | 1,
    )
}

#[inline(always)]
fn tick() -> u32 {
    (now() / TICK_NS) as u32
}

#[btf_tracepoint]
pub fn mm_filemap_delete_from_page_cache(hook: BtfTracePointContext) {
    // A page that is truncated, or dropped on request, would not have been kept by more memory.
    if Task::current().is_reclaiming() {
        let (place, tag) = chunk(argument(&hook, 0));
        // SAFETY: the place is in bounds. It is one word, and any CPU's value will do.
        unsafe {
            if (place.read_volatile() >> 32) as u32 != tag {
                place.write_volatile(u64::from(tag) << 32 | u64::from(tick()));
            }
        }
    }
}

#[btf_tracepoint]
pub fn mm_filemap_add_to_page_cache(hook: BtfTracePointContext) {
    let folio = argument(&hook, 0);
    let (place, tag) = chunk(folio);
    // SAFETY: as above.
    let eviction = unsafe { place.read_volatile() };
    if (eviction >> 32) as u32 == tag {
        // SAFETY: as above.
        unsafe { place.write_volatile(0) };
        if tick().wrapping_sub(eviction as u32) <= RECENT_TICKS
            && let Some(wait_context) = own_wait_context(Task::current())
        {
            wait_context.returns += 1;
        }
    }
    // This misses a fault on a page that another thread is reading.
    if mode().has_log() && layout!(files.has_fault_tracepoint) == 0 {
        note_fault(|| probe_read(folio, layout!(files.page_mapping)));
    }
}
