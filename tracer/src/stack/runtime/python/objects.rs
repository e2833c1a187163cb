//! Reads the objects of a live interpreter, as far as is needed to go from one to another. Any word may be stale, or no object.

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;
use tracer_common::python::LENGTH;

use super::code::string;
use super::layout::Layout;
use crate::host::process::Memory;

const MAX_TYPE_NAME_BYTES: usize = 64;
/// No more are read of one object's attributes, and of one dictionary's or set's slots.
const MAX_ATTRIBUTES: u64 = 128;
const MAX_SLOTS: u64 = 1 << 18;

/// Bits of a type's flags.
const INLINE_VALUES: u64 = 1 << 2;
const MANAGED_DICT: u64 = 1 << 4;
const IS_CLASS: u64 = 1 << 9;
const IS_TYPE: u64 = 1 << 31;

#[derive(Default)]
pub struct Type {
    pub name: String,
    bytes: u64,
    flags: u64,
    dict_offset: u64,
}

impl Type {
    /// Whether its objects are instances of a class that a program or a module made.
    pub fn is_class(&self) -> bool {
        self.flags & (IS_CLASS | IS_TYPE) == IS_CLASS
    }
}

pub struct Objects<'a> {
    pub memory: &'a Memory,
    pub layout: &'a Layout,
    types: RefCell<HashMap<u64, Rc<Type>>>,
}

impl<'a> Objects<'a> {
    pub fn new(memory: &'a Memory, layout: &'a Layout) -> Self {
        Self {
            memory,
            layout,
            types: RefCell::default(),
        }
    }

    /// 0 if it can't be read.
    pub fn word(&self, object: u64, offset: i64) -> u64 {
        const FIRST_PAGE: u64 = 4096;
        let address = Some(object.wrapping_add_signed(offset)).filter(|_| object >= FIRST_PAGE);
        address.and_then(|it| self.memory.word(it)).unwrap_or(0)
    }

    fn byte(&self, object: u64, offset: i64) -> u64 {
        self.word(object, offset) & 0xff
    }

    /// It has no name if there is no object there.
    pub fn type_of(&self, object: u64) -> Rc<Type> {
        let address = if object.is_multiple_of(8) {
            self.word(object, 8)
        } else {
            0
        };
        let read = || {
            let name = self
                .memory
                .up_to(self.word(address, 24), MAX_TYPE_NAME_BYTES);
            Rc::new(Type {
                name: String::from_utf8_lossy(crate::perf::bytes::until_nul(&name)).into(),
                bytes: self.word(address, 32),
                flags: self.word(address, 168),
                dict_offset: self.word(address, 288),
            })
        };
        self.types
            .borrow_mut()
            .entry(address)
            .or_insert_with(read)
            .clone()
    }

    pub fn is(&self, object: u64, type_name: &str) -> bool {
        self.type_of(object).name == type_name
    }

    /// What an object's own fields and its attributes refer to, among other words.
    pub fn attributes(&self, object: u64) -> Vec<u64> {
        let kind = self.type_of(object);
        let own_words = (kind.bytes / 8).min(MAX_ATTRIBUTES);
        let mut all = self.words(object.wrapping_add(16), own_words.saturating_sub(2));
        let is_managed = kind.flags & MANAGED_DICT != 0 && self.layout.minor > 10;
        let dict = match kind.dict_offset {
            _ if is_managed => self.word(object, -24),
            offset @ 1..4096 => self.word(object, offset as i64),
            _ => 0,
        };
        // Until something asks for its dictionary, an instance has only the values.
        let values = match self.layout.minor {
            11 if is_managed => self.word(object, -32),
            12 if dict % 2 == 1 => dict.wrapping_add(1),
            13.. if kind.flags & INLINE_VALUES != 0 => object.wrapping_add(kind.bytes),
            _ => 0,
        };
        all.extend(self.split_values(values, 0));
        if self.is(dict, "dict") {
            let entries = self.entries(dict, MAX_ATTRIBUTES);
            all.extend(self.split_values(self.word(dict, 40), entries.len() as u64));
            all.extend(entries.into_iter().map(|entry| entry[1]));
        }
        all.retain(|&it| it != 0);
        all
    }

    fn words(&self, first: u64, count: u64) -> Vec<u64> {
        (0..count)
            .map(|at| self.word(first, 8 * at as i64))
            .collect()
    }

    /// The values of an instance whose class has the keys. Only 3.10 needs the count of those.
    fn split_values(&self, values: u64, keys: u64) -> Vec<u64> {
        match self.layout.minor {
            _ if values == 0 => Vec::new(),
            10 => self.words(values, keys),
            // Before the values are their number, and the place of each.
            11 | 12 => (0..self.byte(values, -2) as i64)
                .map(|at| self.word(values, 8 * self.byte(values, -3 - at) as i64))
                .collect(),
            _ => self.words(values.wrapping_add(8), self.byte(values, 0)),
        }
    }

    /// The first of a dictionary's keys, each with its value.
    fn entries(&self, dict: u64, most: u64) -> Vec<[u64; 2]> {
        let keys = self.word(dict, 32);
        // A table of indexes comes before the entries. Those with a hash have it first.
        let (count, indexes_end, has_hashes) = match self.layout.minor {
            10 => {
                let size = self.word(keys, 8).min(MAX_SLOTS);
                let width = 1 << (u64::from(size > 0xff) + u64::from(size > 0xffff));
                (self.word(keys, 32), 40 + size * width, true)
            }
            _ => {
                let index_bytes = 1 << self.byte(keys, 9).min(32);
                (
                    self.word(keys, 24),
                    32 + index_bytes,
                    self.byte(keys, 10) == 0,
                )
            }
        };
        let (stride, key) = if has_hashes { (24, 8) } else { (16, 0) };
        let first = keys.wrapping_add(indexes_end + key);
        let entry = |at: u64| [0, 8].map(|part| self.word(first, (stride * at + part) as i64));
        (0..count.min(most)).map(entry).collect()
    }

    /// A global variable of a module, by its dictionary.
    pub fn global(&self, dict: u64, name: &str) -> Option<u64> {
        const MAX_GLOBALS: u64 = 4096;
        let is_named = |&[key, _]: &[u64; 2]| {
            self.word(key, LENGTH.into()) == name.len() as u64
                && string(self.memory, key, &self.layout.interpreter).as_deref() == Some(name)
        };
        Some(self.entries(dict, MAX_GLOBALS).into_iter().find(is_named)?[1])
    }

    /// What the weak references in a set refer to.
    pub fn weak_members(&self, set: u64) -> impl Iterator<Item = u64> {
        let (slots, table) = (
            self.word(set, 32).min(MAX_SLOTS - 1) + 1,
            self.word(set, 40),
        );
        let keys = (0..slots).map(move |at| self.word(table, 16 * at as i64));
        let references =
            keys.filter(|&key| key != 0 && self.type_of(key).name.starts_with("weakref"));
        references.map(|it| self.word(it, 16))
    }
}
