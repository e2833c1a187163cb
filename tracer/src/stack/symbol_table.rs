//! An ELF file's symbols, by address.

use std::cmp::Reverse;
use std::io::Read;

use object::{Object, ObjectSection, ObjectSymbol, SymbolFlags, elf};

use super::elf::{Elf, Store};

const MAX_MINI_DEBUG_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub address: u64,
    /// 0 if it is not known.
    pub size: u64,
    pub name: &'a [u8],
}

/// By address, and of those at one address the largest first.
pub struct SymbolTable<'a>(Vec<Entry<'a>>);

impl<'a> SymbolTable<'a> {
    /// From the symbol table, the dynamic one, and MiniDebugInfo.
    pub fn of(file: &Elf<'a>, store: &'a Store) -> Self {
        let mini = mini_debug_info(file, store);
        let symbols = (file.symbols().chain(file.dynamic_symbols()))
            .chain(mini.iter().flat_map(|mini| mini.symbols()));
        let entry = |symbol: object::Symbol<'a, '_>| {
            let SymbolFlags::Elf { st_info, .. } = symbol.flags() else {
                return None;
            };
            let kinds = [elf::STT_FUNC, elf::STT_GNU_IFUNC, elf::STT_OBJECT];
            (kinds.contains(&(st_info & 0xf)) && !symbol.is_undefined()).then_some(())?;
            Some(Entry {
                address: symbol.address(),
                size: symbol.size(),
                name: symbol.name_bytes().ok().filter(|name| !name.is_empty())?,
            })
        };
        let mut entries: Vec<_> = symbols.filter_map(entry).collect();
        entries.sort_by_key(|entry| (entry.address, Reverse(entry.size)));
        entries.dedup_by_key(|entry| entry.address);
        Self(entries)
    }

    /// The last symbol that starts at or before an address, unless it is known to end before that.
    pub fn before(&self, address: u64) -> Option<Entry<'a>> {
        let after = self.0.partition_point(|entry| entry.address <= address);
        let entry = *self.0[..after].last()?;
        (entry.size == 0 || address - entry.address < entry.size).then_some(entry)
    }
}

/// Fedora and its kin keep a stripped file's own symbols in a small ELF file inside it.
fn mini_debug_info<'a>(file: &Elf<'a>, store: &'a Store) -> Option<Elf<'a>> {
    let packed = file.section_by_name(".gnu_debugdata")?.data().ok()?;
    let mut bytes = Vec::new();
    let mut unpacked = xz2::read::XzDecoder::new(packed).take(MAX_MINI_DEBUG_BYTES);
    unpacked.read_to_end(&mut bytes).ok()?;
    Elf::parse(store.keep(bytes.into())).ok()
}
