//! The value of a tracepoint's field.

use std::fmt::{self, Write};

use super::print_format::StateNames;
use crate::perf::bytes::Bytes;
use crate::text::escaped;

/// The value of a tracepoint's field. It displays as text that is safe to put on a terminal.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// A signed integer of any width.
    Signed(i64),
    /// An unsigned integer of any width.
    Unsigned(u64),
    /// A C `bool`.
    Bool(bool),
    /// A pointer, or an integer that the kernel prints or names as an address.
    Address(u64),
    /// A string, without its NUL. Names and paths may hold any other bytes.
    Text(&'a [u8]),
    /// The `prev_state` of a switch.
    State(TaskState<'a>),
    /// An array of integers, or the bytes of a structure.
    Array(Array<'a>),
}

impl<'a> Value<'a> {
    /// The value of an integer or an address, unless it is negative.
    pub fn as_u64(&self) -> Option<u64> {
        match *self {
            Self::Signed(value) => value.try_into().ok(),
            Self::Unsigned(value) | Self::Address(value) => Some(value),
            _ => None,
        }
    }

    /// The value of an integer, if it fits.
    pub fn as_i64(&self) -> Option<i64> {
        match *self {
            Self::Signed(value) => Some(value),
            Self::Unsigned(value) => value.try_into().ok(),
            _ => None,
        }
    }

    /// The value of a string, if it is UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        match *self {
            Self::Text(bytes) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Signed(value) => value.fmt(out),
            Self::Unsigned(value) => value.fmt(out),
            Self::Bool(value) => value.fmt(out),
            Self::Address(address) => write!(out, "{address:#x}"),
            Self::Text(bytes) => out.pad(&escaped(&String::from_utf8_lossy(bytes))),
            Self::State(state) => state.fmt(out),
            Self::Array(array) => {
                out.write_char('[')?;
                for (index, element) in array.iter().enumerate() {
                    write!(out, "{}{element}", if index == 0 { "" } else { "," })?;
                }
                out.write_char(']')
            }
        }
    }
}

/// The state in which a thread left its CPU. It displays as the recorded kernel prints it: `R`,
/// `R+`, `S`, `D` and so on.
#[derive(Clone, Copy)]
pub struct TaskState<'a> {
    bits: u64,
    names: &'a StateNames,
}

impl<'a> TaskState<'a> {
    pub(super) fn new(bits: u64, names: &'a StateNames) -> Self {
        Self { bits, names }
    }

    /// The kernel's number for the state. Its meaning differs between kernel versions.
    pub fn bits(&self) -> u64 {
        self.bits
    }

    /// Whether the thread still wants a CPU.
    pub fn is_runnable(&self) -> bool {
        self.bits == 0 || self.is_preempted()
    }

    pub(crate) fn is_preempted(&self) -> bool {
        self.bits >> 1 >= self.names.highest_bit.max(1)
    }

    pub(crate) fn letters(&self) -> impl Iterator<Item = u8> + 'a {
        let bits = self.bits;
        (self.names.letters.iter())
            .take_while(move |&&(bit, _)| bit <= bits)
            .filter(move |&&(bit, _)| bits & bit != 0)
            .map(|&(_, letter)| letter)
    }
}

impl fmt::Display for TaskState<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut letters = self.letters();
        out.write_char(letters.next().unwrap_or(b'R').into())?;
        letters.try_for_each(|letter| write!(out, "|{}", char::from(letter)))?;
        out.write_str(if self.is_preempted() { "+" } else { "" })
    }
}

impl fmt::Debug for TaskState<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Integer {
    pub size: usize,
    pub signed: bool,
}

impl Integer {
    #[inline]
    pub fn read(self, bytes: &mut Bytes) -> Option<Value<'static>> {
        let bits = bytes.uint(self.size)?;
        let unused = 64 - 8 * self.size;
        Some(match self.signed {
            true => Value::Signed((bits << unused) as i64 >> unused),
            false => Value::Unsigned(bits),
        })
    }
}

/// An array of integers.
#[derive(Clone, Copy, Debug)]
pub struct Array<'a> {
    bytes: Bytes<'a>,
    element: Integer,
}

impl<'a> Array<'a> {
    pub(super) fn new(bytes: Bytes<'a>, element: Integer) -> Self {
        Self { bytes, element }
    }

    pub(crate) fn of_bytes(bytes: Bytes<'a>) -> Self {
        Self::new(
            bytes,
            Integer {
                size: 1,
                signed: false,
            },
        )
    }

    /// The elements, each [`Value::Signed`] or [`Value::Unsigned`].
    pub fn iter(&self) -> impl Iterator<Item = Value<'static>> + use<'a> {
        let Self { mut bytes, element } = *self;
        std::iter::from_fn(move || element.read(&mut bytes))
    }

    /// The array as the kernel stored it.
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes.rest
    }
}
