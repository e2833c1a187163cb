//! Looks up structure members, enum values and tracepoint arguments in the kernel's BTF.
//!
//! It indexes the bytes where they lie. `btfparse` builds every type, which takes 190 ms and 66 MiB
//! for a kernel's 140,000: most of the time and more than the memory that a start may take.

use anyhow::{Context, Result, bail, ensure};

const MAGIC: u32 = 0xeb9f;
/// How deep typedefs and anonymous members are followed.
const MAX_NESTING: usize = 16;

const INT: u32 = 1;
const PTR: u32 = 2;
const ARRAY: u32 = 3;
const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const FWD: u32 = 7;
const TYPEDEF: u32 = 8;
const FUNC: u32 = 12;
const FUNC_PROTO: u32 = 13;
const VAR: u32 = 14;
const DATASEC: u32 = 15;
const FLOAT: u32 = 16;
const DECL_TAG: u32 = 17;
const TYPE_TAG: u32 = 18;
const ENUM64: u32 = 19;

pub struct Btf<'a> {
    /// Type `n` is at `n - 1`.
    types: Vec<Type<'a>>,
    /// The few that are looked up by name.
    structures: Vec<Type<'a>>,
    strings: &'a [u8],
}

#[derive(Clone, Copy)]
struct Type<'a> {
    name: u32,
    kind: u32,
    has_bitfields: bool,
    size_or_type: u32,
    /// The members, values or parameters.
    tail: &'a [[u8; 4]],
}

impl Type<'_> {
    fn entries<const WORDS: usize>(&self) -> impl Iterator<Item = [u32; WORDS]> {
        let entries = self.tail.as_chunks::<WORDS>().0.iter();
        entries.map(|entry| entry.map(u32::from_ne_bytes))
    }
}

impl<'a> Btf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let header = bytes.as_chunks::<4>().0.first_chunk::<6>();
        let [
            magic,
            header_size,
            types_at,
            types_size,
            strings_at,
            strings_size,
        ] = header.context("it is too short")?.map(u32::from_ne_bytes);
        ensure!(magic & 0xffff == MAGIC, "it doesn't start as BTF does");
        let section = |at: u32, size: u32| {
            let start = header_size as usize + at as usize;
            let section = bytes.get(start..start + size as usize);
            section.context("a section runs past its end")
        };

        let mut types = Vec::new();
        let mut words = section(types_at, types_size)?.as_chunks::<4>().0;
        while let Some((head, rest)) = words.split_first_chunk::<3>() {
            let [name, info, size_or_type] = head.map(u32::from_ne_bytes);
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let length = match kind {
                PTR | FWD..=FUNC | FLOAT | TYPE_TAG => 0,
                INT | VAR | DECL_TAG => 1,
                ARRAY => 3,
                ENUM | FUNC_PROTO => 2 * count,
                STRUCT | UNION | DATASEC | ENUM64 => 3 * count,
                _ => bail!("it has a type of kind {kind}, which is newer than this tracer"),
            };
            let tail;
            (tail, words) = rest
                .split_at_checked(length)
                .context("a type is cut short")?;
            types.push(Type {
                name,
                kind,
                has_bitfields: info >> 31 == 1,
                size_or_type,
                tail,
            });
        }
        let strings = section(strings_at, strings_size)?;
        let is_structure = |found: &Type| found.kind == STRUCT && found.name != 0;
        Ok(Self {
            structures: types.iter().copied().filter(is_structure).collect(),
            types,
            strings,
        })
    }

    /// The offset in bits of a member such as `task_struct.se.cfs_rq`.
    pub fn bit_offset(&self, path: &str) -> Option<u32> {
        let (structure, members) = path.split_once('.')?;
        self.named(STRUCT, structure).find_map(|outer| {
            let step = |(offset, inner): (u32, Type<'a>), name| {
                let (more, member) = self.member(inner, name, MAX_NESTING)?;
                Some((offset.checked_add(more)?, member))
            };
            Some(members.split('.').try_fold((0, outer), step)?.0)
        })
    }

    pub fn function_id(&self, name: &str) -> Option<u32> {
        self.id(FUNC, name)
    }

    pub fn structure_id(&self, name: &str) -> Option<u32> {
        self.id(STRUCT, name)
    }

    fn id(&self, kind: u32, name: &str) -> Option<u32> {
        let is_it = |found: &Type| found.kind == kind && self.is(found.name, name);
        Some(self.types.iter().position(is_it)? as u32 + 1)
    }

    pub fn size_of(&self, structure: &str) -> Option<u32> {
        Some(self.named(STRUCT, structure).next()?.size_or_type)
    }

    pub fn enum_value(&self, enumeration: &str, value: &str) -> Option<u32> {
        let found = self.named(ENUM, enumeration).next()?;
        let mut values = found.entries();
        values.find_map(|[name, number]| self.is(name, value).then_some(number))
    }

    /// Where a per-CPU variable is, among each CPU's.
    pub fn per_cpu_offset(&self, variable: &str) -> Option<u32> {
        let section = self.named(DATASEC, ".data..percpu").next()?;
        let mut variables = section.entries();
        variables
            .find_map(|[id, offset, _]| self.is(self.resolve(id)?.name, variable).then_some(offset))
    }

    /// How many arguments a tracepoint has.
    pub fn argument_count(&self, tracepoint: &str) -> Option<usize> {
        let name = format!("btf_trace_{tracepoint}");
        let pointer = self.resolve(self.named(TYPEDEF, &name).next()?.size_or_type)?;
        let function = self.resolve(pointer.size_or_type)?;
        // The first parameter is the tracepoint's own.
        function.entries::<2>().count().checked_sub(1)
    }

    pub fn tracepoints(&self) -> impl Iterator<Item = String> {
        let typedefs = self.types.iter().filter(|found| found.kind == TYPEDEF);
        typedefs.filter_map(|found| {
            let name = self
                .strings
                .get(found.name as usize..)?
                .strip_prefix(b"btf_trace_")?;
            Some(
                std::ffi::CStr::from_bytes_until_nul(name)
                    .ok()?
                    .to_str()
                    .ok()?
                    .into(),
            )
        })
    }

    fn named(&self, kind: u32, name: &str) -> impl Iterator<Item = Type<'a>> {
        let types = if kind == STRUCT {
            &self.structures
        } else {
            &self.types
        };
        types
            .iter()
            .copied()
            .filter(move |found| found.kind == kind && self.is(found.name, name))
    }

    fn is(&self, name_at: u32, name: &str) -> bool {
        let stored = self.strings.get(name_at as usize..).unwrap_or_default();
        let rest = stored.strip_prefix(name.as_bytes());
        rest.is_some_and(|rest| rest.first() == Some(&0))
    }

    /// The type with this id, past typedefs and qualifiers.
    fn resolve(&self, mut id: u32) -> Option<Type<'a>> {
        for _ in 0..MAX_NESTING {
            let found = *self.types.get((id as usize).checked_sub(1)?)?;
            if !matches!(found.kind, TYPEDEF..FUNC | TYPE_TAG) {
                return Some(found);
            }
            id = found.size_or_type;
        }
        None
    }

    fn member(&self, outer: Type<'a>, wanted: &str, depth: usize) -> Option<(u32, Type<'a>)> {
        if !matches!(outer.kind, STRUCT | UNION) {
            return None;
        }
        let mask = if outer.has_bitfields { 0xff_ffff } else { !0 };
        outer.entries().find_map(|[name, id, offset]| {
            if self.is(name, wanted) {
                Some((offset & mask, self.resolve(id)?))
            } else if name == 0 {
                let (more, found) =
                    self.member(self.resolve(id)?, wanted, depth.checked_sub(1)?)?;
                Some(((offset & mask).checked_add(more)?, found))
            } else {
                None
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// `struct task { int a; struct { int pad; volatile int b: 1; }; }`, and `enum task { a = 7 }`.
    fn sample() -> Vec<u8> {
        let types: &[&[u32]] = &[
            &[0, INT << 24, 4, 32],
            &[0, 9 << 24, 1],
            &[
                0,
                1 << 31 | STRUCT << 24 | 2,
                8,
                10,
                1,
                0,
                8,
                2,
                1 << 24 | 35,
            ],
            &[1, ENUM << 24 | 1, 4, 6, 7],
            &[1, STRUCT << 24 | 2, 12, 6, 1, 0, 0, 3, 32],
        ];
        let (types, strings) = (types.concat(), b"\0task\0a\0b\0pad\0");
        let size = 4 * types.len() as u32;
        let header = [1 << 16 | MAGIC, 24, 0, size, size, strings.len() as u32];
        [
            bytemuck::cast_slice(&header),
            bytemuck::cast_slice(&types),
            &strings[..],
        ]
        .concat()
    }

    #[test]
    fn finds_a_bitfield_in_an_anonymous_member_of_the_struct_and_not_the_enum() {
        let bytes = sample();
        let btf = Btf::parse(&bytes).unwrap();
        assert_eq!(btf.bit_offset("task.b"), Some(67));
        assert_eq!(btf.bit_offset("task.c"), None);
        assert_eq!(btf.size_of("task"), Some(12));
        assert_eq!(btf.enum_value("task", "a"), Some(7));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn damage_never_yields_a_member_that_is_not_named(at in 0..140_usize, byte: u8, cut in 0..8_usize) {
            let mut bytes = sample();
            bytes[at] = byte;
            bytes.truncate(bytes.len() - cut);
            if let Ok(btf) = Btf::parse(&bytes) {
                prop_assert_eq!(btf.bit_offset("task.missing"), None);
            }
        }
    }
}
