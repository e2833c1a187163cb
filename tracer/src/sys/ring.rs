//! The ring buffer that the kernel writes a perf event's records to.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings::perf_event_mmap_page;

/// A control page, and then the data.
pub(crate) struct Ring {
    map: MmapRaw,
    /// A power of two.
    data_len: usize,
}

impl Ring {
    pub fn new(event: BorrowedFd<'_>, bytes: usize) -> io::Result<Self> {
        let page = rustix::param::page_size();
        let data_len = bytes.max(page).next_power_of_two();
        let map = MmapOptions::new()
            .len(page + data_len)
            .map_raw(event.as_raw_fd())?;
        Ok(Self { map, data_len })
    }

    /// Replaces the contents of `out` with the records that are waiting, and frees their room.
    pub fn take(&mut self, out: &mut Vec<u8>) {
        let tail_word = self.control(offset_of!(perf_event_mmap_page, data_tail));
        let head = self
            .control(offset_of!(perf_event_mmap_page, data_head))
            .load(Ordering::Acquire);
        let tail = tail_word.load(Ordering::Relaxed);
        let len = (head.wrapping_sub(tail) as usize).min(self.data_len);
        let start = tail as usize % self.data_len;
        let before_wrap = len.min(self.data_len - start);
        out.clear();
        for (offset, len) in [(start, before_wrap), (0, len - before_wrap)] {
            let offset = self.map.len() - self.data_len + offset;
            // SAFETY: the range lies within the data. It is between tail and head, where the kernel
            // has finished writing, and won't write again until the tail moves below.
            out.extend_from_slice(unsafe {
                std::slice::from_raw_parts(self.map.as_ptr().add(offset), len)
            });
        }
        tail_word.store(head, Ordering::Release);
    }

    fn control(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: the offset is that of an aligned 64-bit field of the control page, which is mapped
        // for as long as `self` lives, and which the kernel too accesses as a whole.
        unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(offset).cast()) }
    }
}
