//! An ELF file on this machine, and where its code lies.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use object::{Architecture, Object, ObjectSymbol, ReadCache, SymbolKind};

use crate::stack::Segments;

/// An instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Isa {
    X86_64,
    X86,
    Aarch64,
    Arm,
    Thumb,
    /// Left to an external objdump.
    Other,
}

pub(super) struct Binary {
    pub path: PathBuf,
    pub build_id: Option<Vec<u8>>,
    isa: Isa,
    pub segments: Segments,
    /// The addresses at which 32-bit Arm code changes between Arm and Thumb, in order.
    modes: Vec<(u64, Isa)>,
    /// For a kernel, the address from which the recording's offsets count.
    pub anchor: Option<u64>,
}

impl Binary {
    pub fn open(path: &Path, anchor: Option<&str>) -> Result<Self> {
        // Opening a FIFO or a device could block, or worse.
        ensure!(fs::metadata(path)?.is_file(), "not a regular file");
        let contents = ReadCache::new(File::open(path)?);
        let elf = object::File::parse(&contents).context("not an ELF file")?;
        let isa = match elf.architecture() {
            Architecture::X86_64 | Architecture::X86_64_X32 => Isa::X86_64,
            Architecture::I386 => Isa::X86,
            Architecture::Aarch64 | Architecture::Aarch64_Ilp32 => Isa::Aarch64,
            Architecture::Arm if elf.entry() & 1 != 0 => Isa::Thumb,
            Architecture::Arm => Isa::Arm,
            _ => Isa::Other,
        };
        // A file of debug information alone has the same build id, and none of the code.
        let text = elf.section_by_name(".text");
        ensure!(
            text.is_none_or(|text| object::ObjectSection::file_range(&text).is_some()),
            "it has debug information but no code"
        );
        let find = |name| {
            elf.symbol_by_name(name)
                .with_context(|| format!("it has no symbol {name}"))
        };
        Ok(Self {
            path: path.into(),
            build_id: elf.build_id().ok().flatten().map(<[u8]>::to_vec),
            isa,
            segments: Segments::of(&elf),
            modes: if matches!(isa, Isa::Arm | Isa::Thumb) {
                arm_modes(&elf)
            } else {
                Vec::new()
            },
            anchor: anchor.map(find).transpose()?.map(|symbol| symbol.address()),
        })
    }

    /// Up to `len` bytes from `address` on. The file isn't kept open: a trace may touch thousands.
    pub fn read(&self, address: u64, len: u64) -> Option<Vec<u8>> {
        let (offset, available) = self.segments.place_of(address)?;
        let mut code = vec![0; len.min(available) as usize];
        File::open(&self.path)
            .ok()?
            .read_exact_at(&mut code, offset)
            .ok()?;
        Some(code)
    }

    pub fn isa_at(&self, address: u64) -> Isa {
        let before = self.modes.partition_point(|&(start, _)| start <= address);
        self.modes[..before]
            .last()
            .map_or(self.isa, |&(_, isa)| isa)
    }
}

/// From the mapping symbols `$a` and `$t`, and from the low bit of each function's address.
fn arm_modes<'a>(elf: &impl Object<'a>) -> Vec<(u64, Isa)> {
    let symbols = elf
        .symbols()
        .chain(elf.dynamic_symbols())
        .filter(|symbol| !symbol.is_undefined());
    let modes = symbols.filter_map(|symbol| {
        let isa = match symbol.name().ok()?.split('.').next()? {
            "$t" => Isa::Thumb,
            "$a" => Isa::Arm,
            _ if symbol.kind() != SymbolKind::Text => return None,
            _ if symbol.address() & 1 != 0 => Isa::Thumb,
            _ => Isa::Arm,
        };
        Some((symbol.address() & !1, isa))
    });
    let mut modes: Vec<_> = modes.collect();
    modes.sort_by_key(|&(address, _)| address);
    modes
}
