//! A BPF array mapped into this process, which the kernel writes while it is being read.

use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicU64, Ordering, fence};

use bytemuck::Pod;
use memmap2::{MmapOptions, MmapRaw};

/// A place in a `T`, that holds an `F`. Make one with [`place!`].
pub struct Place<T, F> {
    offset: usize,
    types: PhantomData<fn(&T) -> &F>,
}

impl<T, F> Place<T, F> {
    /// The closure is there only to give the types.
    pub const fn new(offset: usize, _: fn(&T) -> &F) -> Self {
        assert!(
            offset + size_of::<F>() <= size_of::<T>() && offset.is_multiple_of(align_of::<F>())
        );
        Self {
            offset,
            types: PhantomData,
        }
    }
}

/// `place!(Control, window.end_ns)` names a field of a shared element.
macro_rules! place {
    ($type:ty, $($field:ident).+) => {
        const {
            $crate::sys::shared::Place::new(
                std::mem::offset_of!($type, $($field).+),
                |element: &$type| &element.$($field).+,
            )
        }
    };
}
pub(crate) use place;

/// Each access comes after the one before it. A word is never torn, but a larger value can be:
/// the protocol of the cut says when a copy can be trusted.
pub struct SharedArray<T> {
    memory: MmapRaw,
    length: usize,
    elements: PhantomData<T>,
}

impl<T: Pod> SharedArray<T> {
    pub fn map(array: BorrowedFd, length: usize) -> io::Result<Self> {
        // The kernel spaces elements at multiples of 8 bytes.
        const { assert!(size_of::<T>().is_multiple_of(8)) };
        let mut options = MmapOptions::new();
        Ok(Self {
            memory: options
                .len(length * size_of::<T>())
                .map_raw(array.as_raw_fd())?,
            length,
            elements: PhantomData,
        })
    }

    pub fn len(&self) -> usize {
        self.length
    }

    pub fn read(&self, index: usize) -> T {
        self.get(index, Place::new(0, |element| element))
    }

    pub fn clear(&self, index: usize) {
        self.set(index, Place::new(0, |element| element), T::zeroed());
    }

    pub fn get<F: Pod>(&self, index: usize, place: Place<T, F>) -> F {
        // SAFETY: the pointer is aligned and within the mapping, and any bytes are a valid `F`.
        let value = unsafe { self.pointer(index, place).read_volatile() };
        fence(Ordering::Acquire);
        value
    }

    pub fn set<F: Pod>(&self, index: usize, place: Place<T, F>, value: F) {
        fence(Ordering::Release);
        // SAFETY: the pointer is aligned and within the mapping, to which no reference exists.
        unsafe { self.pointer(index, place).write_volatile(value) };
    }

    /// Reads a count and resets it, in one step.
    pub fn take(&self, index: usize, place: Place<T, u64>) -> u64 {
        // SAFETY: the pointer is aligned and within the mapping, and the hooks change the word atomically.
        let word = unsafe { AtomicU64::from_ptr(self.pointer(index, place)) };
        match word.load(Ordering::Acquire) {
            0 => 0,
            _ => word.swap(0, Ordering::AcqRel),
        }
    }

    /// The same for the element's `word`th word.
    pub fn take_word(&self, index: usize, word: usize) -> u64 {
        assert!(word < size_of::<T>() / 8);
        let place = Place {
            offset: word * 8,
            types: PhantomData,
        };
        self.take(index, place)
    }

    fn pointer<F>(&self, index: usize, place: Place<T, F>) -> *mut F {
        assert!(index < self.length);
        let offset = index * size_of::<T>() + place.offset;
        self.memory.as_mut_ptr().wrapping_add(offset).cast()
    }
}
