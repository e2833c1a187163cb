//! Reads a field of an object on a JVM's heap. A collector may move the object meanwhile, so the caller must check what it gets.

use std::cell::RefCell;

use foldhash::HashMap;

use super::compressed::Stream;
use super::layout::Layout;
use super::memory::Memory;
use super::method::symbol;
use super::vm_structs::VmStructs;

const MAX_FLAGS: u64 = 1 << 12;
const MAX_SUPERCLASSES: usize = 64;
const MAX_FIELD_TABLE_BYTES: u64 = 64 << 10;
/// A compact header has the class in its bits from this one up.
const COMPACT_CLASS_SHIFT: u32 = 42;

/// How a pointer of 32 bits is made whole.
#[derive(Clone, Copy)]
struct Narrow {
    base: u64,
    shift: u64,
}

impl Narrow {
    fn widen(self, narrow: u64) -> Option<u64> {
        (narrow != 0).then(|| {
            self.base
                .wrapping_add(narrow.wrapping_shl(self.shift as u32))
        })
    }
}

/// A field, by the class that declares it.
pub type FieldName = [&'static str; 2];

pub struct Heap<'a> {
    memory: &'a dyn Memory,
    structs: &'a VmStructs,
    layout: &'a Layout,
    objects: Option<Narrow>,
    classes: Option<Narrow>,
    has_compact_headers: bool,
    /// By an object's own class.
    offsets: RefCell<HashMap<(u64, FieldName), Option<u64>>>,
}

impl<'a> Heap<'a> {
    pub fn new(memory: &'a dyn Memory, structs: &'a VmStructs, layout: &'a Layout) -> Option<Self> {
        let flags = flags(memory, structs)?;
        let is_on = |name| flags.get(name).and_then(|&it| memory.number(it, 1)) == Some(1);
        // Its owner, and the names of its two parts, have changed twice.
        let narrow = |owner: &str, old: &str| {
            let part = |part: &str| {
                let names = [
                    format!("{owner}::{part}"),
                    format!("{owner}::{old}.{part}"),
                    format!("Universe::{old}.{part}"),
                ];
                structs.variable(memory, &names.each_ref().map(String::as_str))
            };
            let (base, shift) = (part("_base")?, part("_shift")?);
            Some(Narrow { base, shift })
        };
        let objects = narrow("CompressedOops", "_narrow_oop")?;
        let classes = narrow("CompressedKlassPointers", "_narrow_klass")?;
        Some(Self {
            memory,
            structs,
            layout,
            objects: is_on("UseCompressedOops").then_some(objects),
            classes: is_on("UseCompressedClassPointers").then_some(classes),
            has_compact_headers: is_on("UseCompactObjectHeaders"),
            offsets: RefCell::default(),
        })
    }

    /// The object that a field refers to. `None` if it is null, or if `object` is not of that field's class.
    pub fn reference(&self, object: u64, name: FieldName) -> Option<u64> {
        let class = self.class_of(object)?;
        let mut offsets = self.offsets.borrow_mut();
        let offset = offsets.entry((class, name));
        let field = object.checked_add((*offset.or_insert_with(|| self.offset(class, name)))?)?;
        match self.objects {
            Some(narrow) => narrow.widen(self.memory.number(field, 4)?),
            None => self.memory.word(field).filter(|&it| it != 0),
        }
    }

    fn class_of(&self, object: u64) -> Option<u64> {
        let second_word = object.checked_add(8)?;
        match self.classes {
            Some(narrow) if self.has_compact_headers => {
                narrow.widen(self.memory.word(object)? >> COMPACT_CLASS_SHIFT)
            }
            Some(narrow) => narrow.widen(self.memory.number(second_word, 4)?),
            None => self.memory.word(second_word),
        }
    }

    fn member(&self, address: u64, name: &str) -> Option<u64> {
        self.structs.field(name).ok()?.read(self.memory, address)
    }

    fn offset(&self, class: u64, [declarer, name]: FieldName) -> Option<u64> {
        let methods = &self.layout.method;
        let is_named = |text, name| symbol(self.memory, methods, text).as_deref() == Some(name);
        let is_declarer = |&class: &u64| {
            (methods.class_name.read(self.memory, class)).is_some_and(|it| is_named(it, declarer))
        };
        let classes = std::iter::successors(Some(class), |&it| self.member(it, "Klass::_super"));
        let class = classes.take(MAX_SUPERCLASSES).find(is_declarer)?;
        let pool = self.member(class, "InstanceKlass::_constants")?;
        let entries = pool.checked_add(methods.pool_header_bytes)?;
        let is_wanted = |&(name_index, _): &(u32, u32)| {
            let text = (self.memory).word(entries.wrapping_add(8 * u64::from(name_index)));
            text.is_some_and(|it| is_named(it, name))
        };
        Some(self.fields(class)?.into_iter().find(is_wanted)?.1.into())
    }

    /// For each field that a class declares, the index of its name in the constant pool, and its offset.
    fn fields(&self, class: u64) -> Option<Vec<(u32, u32)>> {
        let data = self.structs.offset("Array<u2>::_data").ok()?;
        let table = |array: u64, bytes: u64| {
            (bytes <= MAX_FIELD_TABLE_BYTES).then_some(())?;
            self.memory.bytes(array.checked_add(data)?, bytes as usize)
        };
        if let Some(array) = self.member(class, "InstanceKlass::_fieldinfo_stream") {
            let bytes = table(array, self.memory.number(array, 4)?)?;
            return fields_of_stream(Stream::new(&bytes, self.layout.version));
        }
        let count = self.member(class, "InstanceKlass::_java_fields_count")?;
        let array = self.member(class, "InstanceKlass::_fields")?;
        Some(fields_of_array(&table(array, count.checked_mul(12)?)?))
    }
}

/// The address of each flag's value.
fn flags(memory: &dyn Memory, structs: &VmStructs) -> Option<HashMap<String, u64>> {
    let (owner, size) = (["JVMFlag", "Flag"].into_iter())
        .find_map(|owner| Some((owner, structs.size_of(owner).ok()?)))?;
    let variable = |name| structs.variable(memory, &[&format!("{owner}::{name}")]);
    let offset = |name| structs.offset(&format!("{owner}::{name}")).ok();
    let (first, name, value) = (variable("flags")?, offset("_name")?, offset("_addr")?);
    let flag = |index: u64| {
        let word = |offset: u64| {
            memory.word(first.checked_add(index.checked_mul(size)?.checked_add(offset)?)?)
        };
        Some((memory.c_string(word(name)?)?, word(value)?))
    };
    Some(
        (0..variable("numFlags")?.min(MAX_FLAGS))
            .filter_map(flag)
            .collect(),
    )
}

/// Before JDK 21, a field is six numbers of 16 bits. The last two are its offset, above a tag of two bits.
fn fields_of_array(bytes: &[u8]) -> Vec<(u32, u32)> {
    let field = |&[_, _, a, b, .., c, d, e, f]: &[u8; 12]| {
        let name = u16::from_le_bytes([a, b]);
        (name.into(), u32::from_le_bytes([c, d, e, f]) >> 2)
    };
    bytes.as_chunks().0.iter().map(field).collect()
}

fn fields_of_stream(mut stream: Stream) -> Option<Vec<(u32, u32)>> {
    /// Each of these flags adds a number: a constant value, a generic signature, and a group of contended fields.
    const WITH_NUMBER: u32 = 0b1_0101;
    let (count, _injected) = (stream.unsigned()?, stream.unsigned()?);
    let field = |_| {
        let [name, _signature, offset, _access, flags] = [(); 5].map(|()| stream.unsigned());
        for _ in 0..(flags? & WITH_NUMBER).count_ones() {
            stream.unsigned()?;
        }
        name.zip(offset)
    };
    (0..count).map(field).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn both_forms_of_a_table_of_fields_give_names_and_offsets() {
        let array = [2_u16, 7, 8, 0, 12 << 2 | 1, 0].map(u16::to_le_bytes);
        assert_eq!(fields_of_array(array.as_flattened()), [(7, 12)]);
        let numbers = [2, 0, 7, 8, 12, 2, 0b101, 30, 31, 9, 8, 16, 2, 0].map(|it: u8| it + 1);
        let fields = fields_of_stream(Stream::new(&numbers, 21));
        assert_eq!(fields, Some(vec![(7, 12), (9, 16)]));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_stream_gives_no_more_fields_than_it_has_room_for(bytes: Vec<u8>) {
            let fields = fields_of_stream(Stream::new(&bytes, 21)).unwrap_or_default();
            prop_assert!(fields.len() <= bytes.len() / 5);
        }
    }
}
