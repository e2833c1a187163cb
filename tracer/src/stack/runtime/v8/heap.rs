//! Reads the plain objects of V8's heap: integers, arrays and strings. Any of them may be torn or false.

use std::cell::Cell;
use std::ops::Range;

use tracer_common::stacks::Memory;
use tracer_common::v8::{self, STRING_LENGTH};

use super::layout::Layout;
use crate::host::process;

/// In arrays of any kind.
const LENGTH: u32 = 8;
const ELEMENTS: u32 = 16;
const MAX_ARRAY_BYTES: u32 = 4 << 20;

/// Bits of a string's type.
const NO_STRING: u32 = !0x7f;
const FORM: u32 = 7;
const ONE_BYTE: u32 = 8;
const UNCACHED: u32 = 16;
const MAX_STRING_PARTS: u32 = 256;
const BLOCK_CHARACTERS: u32 = 1 << 16;

/// A process's memory.
pub trait Contents {
    fn word(&self, address: u64) -> Option<u64>;
    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>>;
}

impl Contents for process::Memory {
    fn word(&self, address: u64) -> Option<u64> {
        self.word(address)
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.bytes(address, length)
    }
}

/// An `object` is a pointer as V8 keeps it, with its lowest bit set.
pub struct Heap<'a> {
    pub layout: &'a Layout,
    pub contents: &'a dyn Contents,
    /// Whether an object was met that the collector has copied or freed.
    is_changing: Cell<bool>,
}

impl Memory for Heap<'_> {
    fn word(&self, address: u64) -> u64 {
        self.contents.word(address).unwrap_or(0)
    }
}

impl<'a> Heap<'a> {
    pub fn new(layout: &'a Layout, contents: &'a dyn Contents) -> Self {
        Self {
            layout,
            contents,
            is_changing: Cell::new(false),
        }
    }

    /// What `read` gives, unless a collection got in its way. It might then take a name for missing that is only moving.
    pub fn undisturbed<T>(self, read: impl FnOnce(&Self) -> Option<T>) -> Option<T> {
        read(&self).filter(|_| !self.is_changing.get())
    }

    /// The word at an offset in an object.
    pub fn get(&self, object: u64, offset: u32) -> Option<u64> {
        v8::is_object(object).then_some(())?;
        self.contents.word(object - 1 + u64::from(offset))
    }

    /// A small integer, which is the upper half of a word.
    pub fn integer(&self, object: u64, offset: u32) -> Option<i32> {
        let word = self.get(object, offset).filter(|&word| word as u32 == 0)?;
        Some((word >> 32) as i32)
    }

    pub fn type_of(&self, object: u64) -> Option<u32> {
        v8::is_object(object).then_some(())?;
        let is_whole = self.get(object, 0).is_some_and(v8::is_object);
        self.is_changing.set(self.is_changing.get() || !is_whole);
        is_whole.then(|| v8::type_of(self, object))
    }

    /// The object itself, if it has this type.
    pub fn of_type(&self, object: u64, kind: u32) -> Option<u64> {
        (self.type_of(object)? == kind).then_some(object)
    }

    /// An element of an array of objects, even if it is a weak pointer.
    pub fn element(&self, array: u64, index: u32) -> Option<u64> {
        const WEAK: u64 = 2;
        (index < self.integer(array, LENGTH)?.try_into().ok()?).then_some(())?;
        let offset = index.checked_mul(8)?.checked_add(ELEMENTS)?;
        Some(self.get(array, offset)? & !WEAK)
    }

    pub fn byte_array(&self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, ELEMENTS)
    }

    pub fn bytecode(&self, array: u64) -> Option<Vec<u8>> {
        self.bytes_from(array, self.layout.hooks.bytecode_start)
    }

    fn bytes_from(&self, array: u64, start: u32) -> Option<Vec<u8>> {
        let length = u32::try_from(self.integer(array, LENGTH)?).ok();
        let length = length.filter(|&length| length <= MAX_ARRAY_BYTES)?;
        (self.contents).bytes(array - 1 + u64::from(start), length as usize)
    }

    /// `None` if it is no string.
    pub fn string_length(&self, string: u64) -> Option<u32> {
        (self.type_of(string)? & NO_STRING == 0).then_some(())?;
        Some(self.get(string, STRING_LENGTH)? as u32)
    }

    /// Up to `most` characters of a string. What is no string, such as `undefined`, is empty.
    pub fn text(&self, string: u64, most: u32) -> Option<String> {
        let (length, mut units) = (self.string_length(string).unwrap_or(0), Vec::new());
        self.read_string(string, length.min(most), &mut |block| units.extend(block))?;
        Some(String::from_utf16_lossy(&units))
    }

    /// Gives the first `length` characters to `take`, a block at a time.
    pub fn read_string(
        &self,
        string: u64,
        length: u32,
        take: &mut dyn FnMut(&[u16]),
    ) -> Option<()> {
        // A string may be made of others. The next one to read is the last.
        let mut parts = vec![(string, 0..length)];
        for _ in 0..MAX_STRING_PARTS {
            parts.retain(|(_, wanted)| !wanted.is_empty());
            let Some((string, wanted)) = parts.pop() else {
                return Some(());
            };
            (wanted.end <= self.string_length(string)?).then_some(())?;
            let kind = self.type_of(string)?;
            let width = if kind & ONE_BYTE != 0 { 1 } else { 2 };
            let (first, second) = (self.get(string, 16), self.get(string, 24));
            match Form::of(kind)? {
                Form::Inline => self.read_characters(string - 1 + 16, width, wanted, take)?,
                Form::External => self.read_characters(second?, width, wanted, take)?,
                Form::Forwarding => parts.push((first?, wanted)),
                Form::Slice => {
                    let start = u32::try_from(self.integer(string, 24)?).ok()?;
                    let end = wanted.end.checked_add(start)?;
                    parts.push((first?, wanted.start + start..end));
                }
                Form::Pair => {
                    let (split, Range { start, end }) = (self.string_length(first?)?, wanted);
                    parts.push((
                        second?,
                        start.saturating_sub(split)..end.saturating_sub(split),
                    ));
                    parts.push((first?, start..end.min(split)));
                }
            }
        }
        None
    }

    fn read_characters(
        &self,
        address: u64,
        width: u64,
        wanted: Range<u32>,
        take: &mut dyn FnMut(&[u16]),
    ) -> Option<()> {
        for start in wanted.clone().step_by(BLOCK_CHARACTERS as usize) {
            let count = u64::from(BLOCK_CHARACTERS.min(wanted.end - start));
            let address = address.checked_add(u64::from(start) * width)?;
            let bytes = self.contents.bytes(address, (count * width) as usize)?;
            take(&match width {
                1 => Vec::from_iter(bytes.into_iter().map(u16::from)),
                _ => Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u16::from_le_bytes)),
            });
        }
        Some(())
    }
}

/// What follows a string's length.
enum Form {
    /// Its characters.
    Inline,
    /// An object of C++, and the address of the characters.
    External,
    /// Two strings.
    Pair,
    /// A longer string, and an offset in it.
    Slice,
    /// An equal string.
    Forwarding,
}

impl Form {
    /// `None` for a string whose characters only a call could find.
    fn of(kind: u32) -> Option<Self> {
        match kind & FORM {
            0 => Some(Self::Inline),
            1 => Some(Self::Pair),
            2 if kind & UNCACHED == 0 => Some(Self::External),
            3 => Some(Self::Slice),
            5 => Some(Self::Forwarding),
            _ => None,
        }
    }
}
