//! The bytes of the records that wait in the queue.

use super::index::Entry;

/// Whole records in order of arrival. Two buffers take turns, so that no record is ever moved.
/// A position counts from the first byte ever kept.
#[derive(Default)]
pub(super) struct Arena {
    /// Each keeps its length when it is used anew, so that room needs no clearing.
    older: Vec<u8>,
    newer: Vec<u8>,
    older_start: u64,
    newer_start: u64,
    end: u64,
}

impl Arena {
    pub fn end(&self) -> u64 {
        self.end
    }

    /// The bytes past the end, to be filled and then kept.
    pub fn room(&mut self, len: usize) -> &mut [u8] {
        let used = (self.end - self.newer_start) as usize;
        self.newer.resize(self.newer.len().max(used + len), 0);
        &mut self.newer[used..used + len]
    }

    pub fn keep(&mut self, len: usize) {
        self.end += len as u64;
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.room(bytes.len()).copy_from_slice(bytes);
        self.keep(bytes.len());
    }

    /// Starts a new buffer if nothing from `position` on lies in the older one.
    pub fn free_before(&mut self, position: u64) {
        if position >= self.newer_start {
            (self.older_start, self.newer_start) = (self.newer_start, self.end);
            std::mem::swap(&mut self.older, &mut self.newer);
        }
    }

    #[inline(always)]
    pub fn get(&self, entry: &Entry) -> &[u8] {
        let (buffer, start) = match entry.position >= self.newer_start {
            true => (&self.newer, self.newer_start),
            false => (&self.older, self.older_start),
        };
        &buffer[(entry.position - start) as usize..][..entry.len.into()]
    }
}
