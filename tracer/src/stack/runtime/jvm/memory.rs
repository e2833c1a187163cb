//! A JVM's memory, as its decoders see it. Any address may be unreadable, and any value may be wrong.

use serde::{Deserialize, Serialize};

use crate::host::process;

/// No name of a type, a field or a stub is longer.
const MAX_C_STRING_BYTES: u64 = 256;

pub trait Memory {
    fn word(&self, address: u64) -> Option<u64>;

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>>;

    /// An unsigned number of 1, 2, 4 or 8 bytes, at a multiple of its size.
    fn number(&self, address: u64, bytes: u8) -> Option<u64> {
        let word = self.word(address - address % 8)? >> (address % 8 * 8);
        Some(word & u64::MAX.unbounded_shr(64 - 8 * u32::from(bytes.min(8))))
    }

    /// The bytes before a NUL.
    fn c_string(&self, address: u64) -> Option<String> {
        let mut text = Vec::new();
        for address in address..address.checked_add(MAX_C_STRING_BYTES)? {
            match self.number(address, 1)? as u8 {
                0 => return String::from_utf8(text).ok(),
                byte => text.push(byte),
            }
        }
        None
    }
}

impl Memory for process::Memory {
    fn word(&self, address: u64) -> Option<u64> {
        self.word(address)
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        self.bytes(address, length)
    }
}

/// An integer or a pointer in one of the JVM's objects.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub offset: u64,
    pub bytes: u8,
}

impl Field {
    pub fn read(self, memory: &dyn Memory, object: u64) -> Option<u64> {
        memory.number(object.checked_add(self.offset)?, self.bytes)
    }
}
