//! Where each version of V8 keeps what names a frame, as Node builds it for 64-bit Linux.

use foldhash::HashMap;
use object::{Object, ObjectSegment, ObjectSymbol};
use serde::{Deserialize, Serialize};
use tracer_common::abi::ABSENT;
use tracer_common::v8;

use crate::stack::Arch;
use crate::stack::elf::Elf;
use crate::worker::pod;

const VERSION: [&str; 2] = [
    "_ZN2v88internal7Version6major_E",
    "_ZN2v88internal7Version6minor_E",
];
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";
/// The constants that V8 keeps for debuggers. They give the types, but too few of the offsets.
const CONSTANTS: &str = "v8dbg_";

/// Byte offsets, whose names start with their object, and the numbers of types.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    #[serde(with = "pod")]
    pub hooks: v8::Layout,
    pub shared_scope: u32,
    pub scope: ScopeLayout,
    pub bytecode_positions: u32,
    pub code: CodeLayout,
    pub scope_type: u32,
    pub code_type: u32,
    /// Of the object that holds machine code. Before Node 20 that is the `Code` itself.
    pub instructions_type: u32,
    /// The length of each bytecode, for each of the three widths of operands. It is empty if the file was stripped of it.
    #[serde(with = "serde_bytes")]
    pub bytecode_sizes: Vec<u8>,
}

/// Of a `ScopeInfo`.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ScopeLayout {
    /// Of 32 bits.
    pub flags: u32,
    /// Where the function starts in its script. `None` if that follows the names.
    pub position: Option<u32>,
    pub variables: u32,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct CodeLayout {
    /// How far the first instruction is from the start of its object.
    pub instructions_header: u32,
    pub positions: u32,
    pub flags: u32,
    pub size: u32,
    /// The kinds that follow it are those of optimised code.
    pub baseline_kind: u32,
    /// Indexes in the data of optimised code.
    pub literals_index: u32,
    pub function_index: u32,
}

impl Layout {
    /// Fails with what to call a build that is not known.
    pub fn of(elf: &Elf) -> Result<Self, String> {
        let symbols = Symbols::of(elf);
        let stripped = "a V8 without the symbols that describe it";
        let [Some(major), Some(minor)] = VERSION.map(|name| symbols.number(name)) else {
            return Err(stripped.into());
        };
        let name = format!("V8 {major}.{minor}");
        let layout = Self::of_version(major, minor, Arch::NATIVE).ok_or_else(|| name.clone())?;
        match symbols.number("v8dbg_TaggedSize") {
            Some(8) => layout.with_types(&symbols).ok_or(stripped.into()),
            Some(_) => Err(format!("{name} with compressed pointers")),
            None => Err(stripped.into()),
        }
    }

    pub(super) fn of_version(major: u32, minor: u32, arch: Arch) -> Option<Self> {
        let mut it = Self::of_node_18(arch);
        // Each has the changes of those before it.
        let node = match (major, minor) {
            (10, 2) => 18,
            (11, 3) => 20,
            (12, 4) => 22,
            (13, 6) => 24,
            _ => return None,
        };
        if node >= 20 {
            it.hooks.bytecode_start = 54;
            (it.code.instructions_header, it.code.size) = (16, 56);
        }
        if node >= 22 {
            (it.hooks.function_shared, it.hooks.code_data) = (32, 8);
            (it.hooks.bytecode_start, it.bytecode_positions) = (64, 24);
            (it.code.instructions_header, it.code.size) = (32, 52);
            (it.code.positions, it.code.baseline_kind) = (16, 10);
        }
        if node >= 24 {
            (it.hooks.shared_script, it.hooks.shared_literal) = (40, 60);
            it.shared_scope = 24;
            it.scope = ScopeLayout {
                flags: 8,
                position: Some(32),
                variables: 48,
            };
            (it.code.flags, it.code.size) = (52, 56);
            (it.code.literals_index, it.code.function_index) = (3, 7);
        }
        Some(it)
    }

    fn of_node_18(arch: Arch) -> Self {
        Self {
            hooks: v8::Layout {
                function_shared: 24,
                shared_script: 32,
                shared_literal: 52,
                code_data: 16,
                bytecode_start: 56,
                // rbp and rdi; x29, x1 and x30.
                saved_fp: arch.pick(4, 29) * 8,
                saved_function: arch.pick(14, 1) * 8,
                saved_link: arch.pick(ABSENT, 30 * 8),
                ..v8::Layout::default()
            },
            shared_scope: 16,
            scope: ScopeLayout {
                flags: 12,
                position: None,
                variables: 32,
            },
            bytecode_positions: 32,
            code: CodeLayout {
                instructions_header: arch.pick(128, 96),
                positions: 24,
                flags: 48,
                size: 40,
                baseline_kind: 11,
                literals_index: 2,
                function_index: 6,
            },
            ..Self::default()
        }
    }

    fn with_types(mut self, symbols: &Symbols) -> Option<Self> {
        let kind = |name: &str| symbols.number(&format!("{CONSTANTS}type_{name}_TYPE"));
        self.hooks.shared_type = kind("SharedFunctionInfo__SHARED_FUNCTION_INFO")?;
        self.hooks.script_type = kind("Script__SCRIPT")?;
        self.hooks.debug_info_type = kind("DebugInfo__DEBUG_INFO")?;
        self.scope_type = kind("ScopeInfo__SCOPE_INFO")?;
        self.code_type = kind("Code__CODE")?;
        self.instructions_type =
            kind("InstructionStream__INSTRUCTION_STREAM").unwrap_or(self.code_type);
        self.bytecode_sizes = symbols.bytes(BYTECODE_SIZES).unwrap_or_default().into();
        Some(self)
    }
}

/// The contents of the symbols that describe V8. From Node 24 some are not exported.
struct Symbols<'a>(HashMap<&'a str, &'a [u8]>);

impl<'a> Symbols<'a> {
    fn of(elf: &Elf<'a>) -> Self {
        const MAX_BYTES: u64 = 3 * 256;
        let is_wanted = |name: &&str| {
            name.starts_with(CONSTANTS) || VERSION.contains(name) || *name == BYTECODE_SIZES
        };
        let symbols = elf.dynamic_symbols().chain(elf.symbols());
        let contents = symbols.filter(|it| it.is_definition() && it.size() <= MAX_BYTES);
        let contents = contents.filter_map(|symbol| {
            let name = symbol.name().ok().filter(is_wanted)?;
            let (address, size) = (symbol.address(), symbol.size());
            let bytes = (elf.segments()).find_map(|it| it.data_range(address, size).ok()?)?;
            Some((name, bytes))
        });
        Self(contents.collect())
    }

    fn bytes(&self, name: &str) -> Option<&'a [u8]> {
        self.0.get(name).copied()
    }

    fn number(&self, name: &str) -> Option<u32> {
        Some(u32::from_le_bytes(*self.bytes(name)?.first_chunk()?))
    }
}
