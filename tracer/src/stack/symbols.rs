//! Names the addresses of one file, from the first source that has each.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{Input, Symbolizer};
use object::Object;

use super::module::Module;
use super::{demangle, elf};
use crate::host::process::path_of;

/// It names the function that holds an address, and none that was inlined there.
pub fn symbolizer(with_source_lines: bool) -> Symbolizer {
    Symbolizer::builder()
        .enable_code_info(with_source_lines)
        .enable_inlined_fns(false)
        .enable_auto_reload(false)
        .build()
}

pub struct Symbols<'a> {
    module: &'a Module,
    symbolizer: Symbolizer,
    sources: OnceCell<Vec<Source<'static>>>,
    /// The first error of a source.
    fault: OnceCell<String>,
}

impl<'a> Symbols<'a> {
    pub fn of(module: &'a Module) -> Self {
        let builder = Symbolizer::builder()
            .enable_auto_reload(false)
            .enable_code_info(true)
            .enable_inlined_fns(true);
        Self {
            module,
            symbolizer: builder.build(),
            sources: OnceCell::new(),
            fault: OnceCell::new(),
        }
    }

    /// The function at an address, and then each that was inlined in the one before.
    pub fn at(&self, address: u64) -> Option<Vec<String>> {
        let Module {
            go, file, segments, ..
        } = self.module;
        let from_go = go.as_ref().and_then(|go| go.names(address, file, segments));
        from_go.or_else(|| {
            self.sources()
                .iter()
                .find_map(|source| self.look_up(source, address))
        })
    }

    /// Why an address has no name.
    pub fn lack(&self) -> String {
        match self.fault.get() {
            Some(fault) => format!("its symbols can't be read: {fault}"),
            None => format!("it is stripped, and {}", self.module.debug_file.lack()),
        }
    }

    /// DWARF comes first, since it has the inlined calls. A symbol table brings MiniDebugInfo with it.
    fn sources(&self) -> &[Source<'static>] {
        self.sources.get_or_init(|| {
            let files = || {
                self.module
                    .debug_file
                    .get()
                    .into_iter()
                    .chain([&self.module.file])
            };
            let source = |file, debug_syms| {
                Source::Elf(Elf {
                    debug_syms,
                    ..Elf::new(path_of(file))
                })
            };
            let dwarf = files()
                .filter(|file| has_dwarf(file))
                .map(|file| source(file, true));
            dwarf
                .chain(files().map(|file| source(file, false)))
                .collect()
        })
    }

    fn look_up(&self, source: &Source, address: u64) -> Option<Vec<String>> {
        let found = self
            .symbolizer
            .symbolize_single(source, Input::VirtOffset(address));
        let found = found
            .map_err(|error| self.fault.set(format!("{error:#}")))
            .ok()?;
        // A symbol with no size would match whatever follows it.
        let symbol = found
            .into_sym()
            .filter(|symbol| symbol.size.is_some() || symbol.offset == 0)?;
        let names = [&symbol.name]
            .into_iter()
            .chain(symbol.inlined.iter().map(|inlined| &inlined.name));
        let names = names
            .filter(|name| !name.is_empty())
            .map(|name| demangle(name));
        (!symbol.name.is_empty()).then(|| names.collect())
    }
}

/// The library opens whatever a file links to, and a FIFO would hang it. So the only link that is followed
/// is dwz's, to a regular file.
fn has_dwarf(file: &File) -> bool {
    let is_usable = elf::read(file, |elf| {
        let has = |name| elf.section_by_name(name).is_some();
        let is_shared_part_safe = elf.gnu_debugaltlink().ok()?.is_none_or(|(link, _)| {
            let beside = path_of(file).canonicalize().unwrap_or_default();
            let path: PathBuf = beside.with_file_name("").join(OsStr::from_bytes(link));
            path.is_file()
        });
        Some(
            has(".debug_info")
                && !has(".gnu_debuglink")
                && !has(".debug_sup")
                && is_shared_part_safe,
        )
    });
    is_usable == Some(true)
}
