//! Reads the tables in which HotSpot describes its own C++ types for debuggers: `gHotSpotVMStructs` and `gHotSpotVMTypes`.
//!
//! A field is asked for as it is written in HotSpot's source, such as `Method::_constMethod`.

use std::collections::BTreeMap;

use foldhash::HashMap;
use object::{Object, ObjectSymbol};
use serde::{Deserialize, Serialize};

use super::memory::{Field, Memory};
use crate::stack::elf::Elf;

const PREFIX: &str = "gHotSpotVM";
/// The larger table has about a thousand.
const MAX_ENTRIES: u64 = 1 << 14;

/// The addresses of the variables that describe the tables, by their names without [`PREFIX`].
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exports(pub BTreeMap<String, u64>);

impl Exports {
    pub fn of(file: &Elf) -> Self {
        let defined = file.dynamic_symbols().filter(|it| !it.is_undefined());
        let own = defined.filter_map(|it| {
            let name = it.name().ok()?.strip_prefix(PREFIX)?;
            Some((name.to_owned(), it.address()))
        });
        Self(own.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn moved_by(mut self, bias: u64) -> Self {
        for address in self.0.values_mut() {
            *address = address.wrapping_add(bias);
        }
        self
    }
}

/// The name of a field or a type that this JVM doesn't describe.
#[derive(Debug, PartialEq)]
pub struct Missing(pub String);

struct Member {
    /// For a static member, this is its address.
    offset: u64,
    type_name: Option<String>,
}

pub struct VmStructs {
    members: HashMap<String, Member>,
    sizes: HashMap<String, u64>,
}

impl VmStructs {
    /// `None` if they can't be read.
    pub fn read(memory: &dyn Memory, exports: &Exports) -> Option<Self> {
        let variable = |name: &str| memory.word(*exports.0.get(name)?);
        // The layout of the entries is itself exported.
        let column = |entry: u64, name: &str| entry.checked_add(variable(name)?);
        let number = |entry, name| memory.word(column(entry, name)?);
        let text = |entry, name| memory.c_string(number(entry, name)?);
        // Each table ends in an entry with no type's name.
        let entries = |table, stride, type_name| {
            let (first, stride) = (variable(table)?, variable(stride)?);
            let entries = (0..MAX_ENTRIES).map_while(move |index| {
                let entry = first.checked_add(index.checked_mul(stride)?)?;
                Some((entry, text(entry, type_name)?))
            });
            Some(entries)
        };
        let member = |(entry, owner): (u64, String)| {
            let name = text(entry, "StructEntryFieldNameOffset")?;
            let offset = match memory.number(column(entry, "StructEntryIsStaticOffset")?, 4)? {
                0 => number(entry, "StructEntryOffsetOffset")?,
                _ => number(entry, "StructEntryAddressOffset")?,
            };
            let type_name = text(entry, "StructEntryTypeStringOffset");
            Some((format!("{owner}::{name}"), Member { offset, type_name }))
        };
        let size = |(entry, name)| Some((name, number(entry, "TypeEntrySizeOffset")?));
        let members = entries(
            "Structs",
            "StructEntryArrayStride",
            "StructEntryTypeNameOffset",
        )?;
        let types = entries("Types", "TypeEntryArrayStride", "TypeEntryTypeNameOffset")?;
        Some(Self {
            members: members.map(member).collect::<Option<_>>()?,
            sizes: types.map(size).collect::<Option<_>>()?,
        })
    }

    /// Where a member of any type is in its object.
    pub fn offset(&self, name: &str) -> Result<u64, Missing> {
        let member = self.members.get(name).ok_or_else(|| Missing(name.into()))?;
        Ok(member.offset)
    }

    /// A member that is an integer or a pointer. A static one is read from the object at 0.
    pub fn field(&self, name: &str) -> Result<Field, Missing> {
        let field = self.members.get(name).and_then(|member| {
            let bytes = match member.type_name.as_deref()? {
                pointer if pointer.ends_with('*') => 8,
                other => *self.sizes.get(other.trim_start_matches("volatile "))?,
            };
            matches!(bytes, 1 | 2 | 4 | 8).then_some(Field {
                offset: member.offset,
                bytes: bytes as u8,
            })
        });
        field.ok_or_else(|| Missing(name.into()))
    }

    /// The value of the first of some static members that this JVM has.
    pub fn variable(&self, memory: &dyn Memory, names: &[&str]) -> Option<u64> {
        let field = names.iter().find_map(|name| self.field(name).ok())?;
        field.read(memory, 0)
    }

    pub fn is_of_type(&self, name: &str, type_name: &str) -> bool {
        (self.members.get(name)).is_some_and(|it| it.type_name.as_deref() == Some(type_name))
    }

    pub fn size_of(&self, type_name: &str) -> Result<u64, Missing> {
        let size = self.sizes.get(type_name).copied();
        size.ok_or_else(|| Missing(type_name.into()))
    }
}
