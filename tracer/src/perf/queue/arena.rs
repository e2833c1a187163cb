//! The bytes of the records that wait in the queue.

use super::index::Entry;

/// Whole records in order of arrival. Two buffers take turns, so that a record is rarely moved.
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

    /// Moves these records to new buffers if they are few, and keep much else from being freed.
    /// One from a quiet CPU may wait for the end of the recording.
    pub fn repack(&mut self, held: &mut [Entry]) {
        const SMALL_BYTES: u64 = 4 << 20;
        let bytes = self.end - self.newer_start;
        let held_bytes = || held.iter().map(|entry| u64::from(entry.len)).sum::<u64>();
        if bytes > SMALL_BYTES && held_bytes() < bytes / 4 {
            let mut packed = Self::default();
            for entry in held {
                let position = packed.end;
                packed.push(self.get(entry));
                entry.position = position;
            }
            *self = packed;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_that_waits_long_does_not_keep_those_that_came_after_it() {
        let mut arena = Arena::default();
        arena.push(b"before, quiet");
        let mut held = [Entry {
            time_ns: u64::MAX,
            position: 8,
            len: 5,
            is_sample: true,
            event: 0,
        }];
        for _ in 0..100 {
            arena.push(&vec![0; 1 << 20]);
            arena.free_before(held[0].position);
            arena.repack(&mut held);
            assert_eq!(arena.get(&held[0]), b"quiet");
            assert!(arena.older.len() + arena.newer.len() < 8 << 20);
        }
    }
}
