//! Writes one value as one line of JSON.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};

/// JSON allows DEL and the C1 controls bare in a string, but a terminal would act on them.
struct Escaped;

impl Formatter for Escaped {
    fn write_string_fragment<W: ?Sized + Write>(
        &mut self,
        to: &mut W,
        text: &str,
    ) -> io::Result<()> {
        if text.bytes().all(|byte| byte < 0x7f) {
            return to.write_all(text.as_bytes());
        }
        text.chars().try_for_each(|c| match c {
            '\x7f'..='\u{9f}' => write!(to, "\\u{:04x}", u32::from(c)),
            _ => write!(to, "{c}"),
        })
    }
}

pub fn write_line(mut to: impl Write, value: &impl Serialize) -> io::Result<()> {
    value.serialize(&mut Serializer::with_formatter(&mut to, Escaped))?;
    to.write_all(b"\n")
}
