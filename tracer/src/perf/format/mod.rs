//! A tracepoint's `format` file: where each field lies, and what it holds.

mod print_format;
mod value;

use self::print_format::StateNames;
use self::value::Integer;
pub use self::value::{Array, TaskState, Value};
use super::bytes::{ByteOrder, until_nul};

/// The longest description in Linux 6.12 is under 20 KiB, and has under 100 fields.
const MAX_TEXT_BYTES: usize = 1 << 20;
const MAX_FIELDS: usize = 1024;

#[derive(Debug)]
pub(crate) struct Format {
    id: u64,
    name: String,
    fields: Vec<Field>,
}

#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub name: String,
    offset: usize,
    size: usize,
    order: ByteOrder,
    place: Place,
    kind: Kind,
    tail: Tail,
}

/// A little-endian integer as the top of the 8 bytes that end with it: one load, whatever its size.
#[derive(Clone, Copy, Debug)]
struct Tail {
    word_offset: u32,
    shift: u32,
}

impl Tail {
    /// For a field that can't be read so. It lies past the end of any record.
    const NONE: Self = Self {
        word_offset: u32::MAX,
        shift: 0,
    };

    fn new(offset: usize, size: usize, order: ByteOrder) -> Self {
        match (order, size, (offset + size).checked_sub(8)) {
            (ByteOrder::Little, 1 | 2 | 4 | 8, Some(word_offset)) => Self {
                word_offset: word_offset as u32,
                shift: 64 - 8 * size as u32,
            },
            _ => Self::NONE,
        }
    }

    #[inline(always)]
    fn read(self, record: &[u8]) -> Option<u64> {
        let start = self.word_offset as usize;
        let word = record.get(start..start + 8)?.try_into().ok()?;
        Some(u64::from_le_bytes(word) >> self.shift)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Inline,
    /// An array with no size, which takes the rest of the record.
    Trailing,
    /// `__data_loc`: the field holds the length of the data, and its offset in the record.
    Absolute,
    /// `__rel_loc`: likewise, with the offset counted from the field's end.
    Relative,
}

#[derive(Clone, Debug)]
enum Kind {
    Integer { signed: bool },
    Bool,
    Address,
    State(StateNames),
    Text,
    Array(Integer),
}

#[derive(Debug, thiserror::Error)]
#[error("cannot understand the format of {event}: {reason}")]
pub(crate) struct FormatError {
    pub event: String,
    pub reason: &'static str,
}

impl Format {
    /// Parses what the running kernel says of `event`, which is `system:name`.
    pub fn native(event: &str, text: &str) -> Result<Self, FormatError> {
        let (system, _) = event.split_once(':').unwrap_or_default();
        Self::parse(system, text, ByteOrder::NATIVE, size_of::<libc::c_long>())
    }

    pub fn parse(
        system: &str,
        text: &str,
        order: ByteOrder,
        long_size: usize,
    ) -> Result<Self, FormatError> {
        let value = |key| {
            text.lines()
                .find_map(|line| line.strip_prefix(key))
                .map(str::trim)
        };
        let name = value("name:").map(|name| format!("{system}:{name}"));
        let fault = |reason| FormatError {
            event: name.clone().unwrap_or(system.into()),
            reason,
        };
        if text.len() > MAX_TEXT_BYTES {
            return Err(fault("it is longer than 1 MiB"));
        }
        let id = value("ID:")
            .and_then(|id| id.parse().ok())
            .ok_or_else(|| fault("it has no ID"))?;

        let (layout, print) = text.split_once("\nprint fmt:").unwrap_or((text, ""));
        let pointers = print_format::pointer_fields(print);
        let mut fields = Vec::new();
        for line in layout
            .lines()
            .filter_map(|line| line.trim_start().strip_prefix("field:"))
        {
            let mut field = Field::parse(line, order, long_size)
                .ok_or_else(|| fault("a field is malformed"))?;
            if fields.len() == MAX_FIELDS {
                return Err(fault("it has more than 1024 fields"));
            }
            if let Kind::Integer { signed } = field.kind {
                let is_named_so = matches!(
                    field.name.rsplit('_').next(),
                    Some("ip" | "addr" | "address")
                );
                if pointers.contains(field.name.as_str())
                    || (is_named_so && !signed && field.size >= long_size)
                {
                    field.kind = Kind::Address;
                }
            }
            fields.push(field);
        }
        if let Some(field) = fields.iter_mut().find(|field| field.name == "prev_state")
            && let Kind::Integer { .. } = field.kind
            && let Some(names) = StateNames::parse(print)
        {
            field.kind = Kind::State(names);
        }
        Ok(Self {
            id,
            name: name.clone().ok_or_else(|| fault("it has no name"))?,
            fields,
        })
    }

    pub fn id(&self) -> u64 {
        self.id
    }

    /// `system:name`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The tracepoint's own fields, without the `common_` ones that all have.
    pub fn fields(&self) -> &[Field] {
        let common = self
            .fields
            .iter()
            .take_while(|field| field.name.starts_with("common_"));
        &self.fields[common.count()..]
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

impl Field {
    /// From `TYPE NAME[COUNT]; offset:N; size:N; signed:N;`.
    fn parse(line: &str, order: ByteOrder, long_size: usize) -> Option<Self> {
        let (declaration, attributes) = line.split_once(';')?;
        let number = |key| {
            let text = attributes
                .split(';')
                .find_map(|part| part.trim().strip_prefix(key))?;
            text.trim().parse::<u16>().ok().map(usize::from)
        };
        let (offset, size, signed) = (
            number("offset:")?,
            number("size:")?,
            number("signed:") == Some(1),
        );

        let declaration = declaration.trim();
        let (declaration, count) = match declaration.strip_suffix(']') {
            Some(open) => open
                .rsplit_once('[')
                .map(|(declaration, count)| (declaration, Some(count)))?,
            None => (declaration, None),
        };
        let declaration = declaration.trim_end();
        let (c_type, name) = declaration.split_at(declaration.rfind([' ', '*'])? + 1);
        let (place, c_type) = match c_type.split_once(' ') {
            Some(("__data_loc", c_type)) => (Place::Absolute, c_type),
            Some(("__rel_loc", c_type)) => (Place::Relative, c_type),
            _ if size == 0 => (Place::Trailing, c_type),
            _ => (Place::Inline, c_type),
        };
        let c_type = c_type
            .trim_start_matches("const ")
            .trim_end_matches([' ', '[', ']']);

        let is_scalar = place == Place::Inline && count.is_none() && matches!(size, 1 | 2 | 4 | 8);
        let kind = match c_type {
            _ if is_scalar && c_type.contains('*') => Kind::Address,
            "bool" | "_Bool" if is_scalar => Kind::Bool,
            _ if is_scalar => Kind::Integer { signed },
            "char" => Kind::Text,
            _ => {
                let counted = count.and_then(|count| size.checked_div(count.parse().ok()?));
                let size = counted.filter(|size| matches!(size, 1 | 2 | 4 | 8));
                Kind::Array(Integer {
                    size: size.unwrap_or(size_of_c_type(c_type, long_size)),
                    signed,
                })
            }
        };
        Some(Self {
            name: name.into(),
            offset,
            size,
            order,
            place,
            kind,
            tail: Tail::new(offset, size, order),
        })
    }

    /// The field's value in a record, or `None` if the record is too short to hold it.
    #[inline]
    pub fn read<'a>(&'a self, record: &'a [u8]) -> Option<Value<'a>> {
        let mut bytes = self.order.bytes(self.bytes(record)?);
        Some(match &self.kind {
            &Kind::Integer { signed } => Integer {
                size: self.size,
                signed,
            }
            .read(&mut bytes)?,
            Kind::Bool => Value::Bool(bytes.uint(self.size)? != 0),
            Kind::Address => Value::Address(bytes.uint(self.size)?),
            Kind::State(_) => Value::State(self.state(record)?),
            Kind::Text => Value::Text(until_nul(bytes.rest)),
            &Kind::Array(element) => Value::Array(Array::new(bytes, element)),
        })
    }

    /// The value of `prev_state`.
    #[inline(always)]
    pub fn state(&self, record: &[u8]) -> Option<TaskState<'_>> {
        let Kind::State(names) = &self.kind else {
            return None;
        };
        Some(TaskState::new(self.uint(record)?, names))
    }

    /// The bits of an integer field.
    #[inline(always)]
    pub fn uint(&self, record: &[u8]) -> Option<u64> {
        if let Some(bits) = self.tail.read(record) {
            return Some(bits);
        }
        std::hint::cold_path();
        self.order.bytes(record).at(self.offset)?.uint(self.size)
    }

    /// The bytes that hold the value, with any padding.
    #[inline(always)]
    pub fn bytes<'a>(&self, record: &'a [u8]) -> Option<&'a [u8]> {
        let from_field = record.get(self.offset..)?;
        match self.place {
            Place::Inline => from_field.get(..self.size),
            _ => self.variable_bytes(record, from_field),
        }
    }

    /// Apart from the usual place, which then needs no jump table.
    #[inline(never)]
    fn variable_bytes<'a>(&self, record: &'a [u8], from_field: &'a [u8]) -> Option<&'a [u8]> {
        let base = match self.place {
            Place::Absolute => record,
            Place::Relative => from_field.get(4..)?,
            Place::Inline | Place::Trailing => return Some(from_field),
        };
        let location = self.order.bytes(from_field).u32()? as usize;
        base.get(location & 0xffff..)?.get(..location >> 16)
    }
}

/// For the elements of arrays whose declaration gives no count. What is unknown is shown as bytes.
fn size_of_c_type(c_type: &str, long_size: usize) -> usize {
    match c_type
        .trim_start_matches("unsigned ")
        .trim_start_matches("__")
    {
        "u64" | "s64" | "uint64_t" | "int64_t" | "long long" => 8,
        "long" | "cpumask_t" | "void *" => long_size.clamp(4, 8).next_power_of_two(),
        "u32" | "s32" | "uint32_t" | "int32_t" | "int" | "unsigned" => 4,
        "u16" | "s16" | "uint16_t" | "int16_t" | "short" => 2,
        _ => 1,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn text(fields: &[(&str, usize, usize, bool)], print: &str) -> String {
        let line = |&(declaration, offset, size, signed): &(&str, _, _, bool)| {
            format!(
                "\tfield:{declaration};\toffset:{offset};\tsize:{size};\tsigned:{};\n",
                u8::from(signed)
            )
        };
        format!(
            "name: event\nID: 7\nformat:\n{}\nprint fmt: {print}\n",
            fields.iter().map(line).collect::<String>()
        )
    }

    fn shown(text: &str, order: ByteOrder, record: &[u8]) -> Vec<String> {
        let format = Format::parse("system", text, order, 8).unwrap();
        format
            .fields()
            .iter()
            .map(|field| {
                field
                    .read(record)
                    .map_or("-".into(), |value| value.to_string())
            })
            .collect()
    }

    #[test]
    fn each_kind_of_field_is_decoded() {
        let fields = [
            ("__data_loc char[] path", 0, 4, false),
            ("__rel_loc u16[] ports", 4, 4, false),
            ("unsigned int site", 8, 4, false),
            ("struct page *page", 8, 4, false),
            ("s8 deltas[2]", 12, 2, true),
            ("bool is_set", 12, 1, false),
            ("char rest[]", 16, 0, false),
            ("u64 beyond", 16, 8, false),
        ];
        let text = text(
            &fields,
            r#""100%% %*s, %pS", f(1, ","), REC->rest, (void *)REC->site"#,
        );
        let record = b"\x10\0\x03\0\x04\0\x04\0\xff\0\0\0\xff\x01\x02\0a\x1b\0";
        let expected = [
            r"a\u{1b}", "[511,2]", "0xff", "0xff", "[-1,1]", "true", r"a\u{1b}", "-",
        ];
        assert_eq!(shown(&text, ByteOrder::Little, record), expected);
    }

    #[test]
    fn states_have_the_names_that_their_kernel_gave_them() {
        let print = r#""%s", __print_flags(REC->prev_state & (8-1), "|", { 1, "S"} , { 0x0002, "D" }, { 4, "N" })"#;
        let text = text(&[("long prev_state", 0, 1, true)], print);
        let states = [0, 1, 6, 8].map(|bits| shown(&text, ByteOrder::Little, &[bits]).concat());
        assert_eq!(states, ["R", "S", "D|N", "R+"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

        #[test]
        fn integers_read_back_in_either_byte_order(value: i16, offset in 0..64usize) {
            let text = text(&[("s16 a", offset, 2, true), ("u16 b", offset, 2, false)], "");
            for (order, bytes) in [(ByteOrder::Little, value.to_le_bytes()), (ByteOrder::Big, value.to_be_bytes())] {
                let record = [&vec![0xaa; offset][..], &bytes].concat();
                prop_assert_eq!(shown(&text, order, &record), [value.to_string(), value.cast_unsigned().to_string()]);
            }
        }

        #[test]
        fn any_field_is_refused_or_shown_inert(
            declaration in r"(__data_loc |__rel_loc )?(char|u64|é)[ *\[\]0-9a-c]{0,6}",
            (offset, size) in (0..20usize, 0..20usize),
            record in prop::collection::vec(0..40u8, 0..40),
        ) {
            let text = text(&[(&declaration, offset, size, true)], "");
            if Format::parse("system", &text, ByteOrder::Little, 8).is_ok() {
                prop_assert!(!shown(&text, ByteOrder::Little, &record).concat().contains(char::is_control));
            }
        }
    }
}
