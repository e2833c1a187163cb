//! Keeps the lines of a thread's memory that one sample has read. A helper's call costs far more than the bytes that it copies.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_common::stacks::Memory;

use super::attachment::scratch;
use crate::kernel::read::UserMemory;

const LINE_BYTES: u64 = 64;
const LINES: usize = 64;
const EMPTY: u64 = u64::MAX;

/// Whoever uses [`CachedMemory`] must have this at the start of its scratch.
#[repr(C)]
pub struct MemoryCache {
    addresses: [u64; LINES],
    /// Each has a word to spare, for a read that starts in its last bytes.
    lines: [[u8; LINE_BYTES as usize + 8]; LINES],
}

impl MemoryCache {
    #[inline(always)]
    pub fn clear(&mut self) {
        for address in &mut self.addresses {
            // SAFETY: the reference is valid. A plain store would become a call of `memset`.
            unsafe { core::ptr::write_volatile(address, EMPTY) };
        }
    }
}

pub struct CachedMemory;

impl Memory for CachedMemory {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        read_cached_word(address)
    }
}

/// It is exported, so that the verifier walks it alone.
#[inline(never)]
#[unsafe(no_mangle)]
pub extern "C" fn read_cached_word(address: u64) -> u64 {
    let Some(cache) = scratch::<MemoryCache>() else {
        return 0;
    };
    let (start, number) = (address & !(LINE_BYTES - 1), address / LINE_BYTES);
    let place = (number ^ (number / LINES as u64)) as usize % LINES;
    let line = &mut cache.lines[place];
    if cache.addresses[place] != start {
        let (to, length) = (line.as_mut_ptr().cast(), line.len() as u32);
        // SAFETY: the helper accepts any address, and fills just the line.
        if unsafe { bpf_probe_read_user(to, length, start as *const _) } != 0 {
            // The spare word may be past the end of a mapping.
            cache.addresses[place] = EMPTY;
            return UserMemory.word(address);
        }
        cache.addresses[place] = start;
    }
    let word = line.as_ptr().wrapping_add((address % LINE_BYTES) as usize);
    // SAFETY: the word is within the line, and both architectures load from any address.
    unsafe { word.cast::<u64>().read_volatile() }
}
