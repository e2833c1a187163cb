//! Turning bytes into instructions: with capstone, or with the user's objdump.

use std::collections::hash_map::Entry;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use capstone::{Arch, Capstone, Mode, NO_EXTRA_MODE, Syntax};
use foldhash::HashMap;

use super::binary::{Binary, Isa};

/// The longest instruction of any supported set, which is x86's.
const MAX_INSTRUCTION_BYTES: u64 = 15;

pub(super) enum Engine {
    Capstone(HashMap<Isa, Capstone>),
    Objdump(PathBuf),
}

impl Engine {
    pub fn new(objdump: Option<PathBuf>) -> Self {
        objdump.map_or(Self::Capstone(HashMap::default()), Self::Objdump)
    }

    /// The address and text of each instruction that starts from `first` to `last`. It stops early
    /// at bytes that it can't decode.
    pub fn decode(&mut self, binary: &Binary, first: u64, last: u64) -> Result<Vec<(u64, String)>> {
        let (isa, len) = (binary.isa_at(first), last - first + MAX_INSTRUCTION_BYTES);
        let mut instructions = match self {
            Self::Objdump(program) => {
                objdump(program, binary, isa, first, first.saturating_add(len))?
            }
            Self::Capstone(_) if isa == Isa::Other => Vec::new(),
            Self::Capstone(engines) => {
                let engine = match engines.entry(isa) {
                    Entry::Occupied(engine) => engine.into_mut(),
                    Entry::Vacant(place) => place.insert(new_capstone(isa)?),
                };
                let decoded =
                    engine.disasm_all(&binary.read(first, len).unwrap_or_default(), first)?;
                let text = |insn: &capstone::Insn| match (
                    insn.mnemonic().unwrap_or_default(),
                    insn.op_str(),
                ) {
                    (mnemonic, None | Some("")) => mnemonic.to_owned(),
                    (mnemonic, Some(operands)) => [mnemonic, operands].join(" "),
                };
                decoded
                    .iter()
                    .map(|insn| (insn.address(), text(insn)))
                    .collect()
            }
        };
        instructions.retain(|&(address, _)| (first..=last).contains(&address));
        Ok(instructions)
    }
}

fn new_capstone(isa: Isa) -> Result<Capstone> {
    let (arch, mode) = match isa {
        Isa::X86 => (Arch::X86, Mode::Mode32),
        Isa::Aarch64 => (Arch::ARM64, Mode::Arm),
        Isa::Arm => (Arch::ARM, Mode::Arm),
        Isa::Thumb => (Arch::ARM, Mode::Thumb),
        Isa::X86_64 | Isa::Other => (Arch::X86, Mode::Mode64),
    };
    let mut engine = Capstone::new_raw(arch, mode, NO_EXTRA_MODE, None)?;
    match arch {
        Arch::X86 => engine.set_syntax(Syntax::Att)?,
        // With a fixed width, an instruction too new for capstone costs only its own text.
        _ => engine.set_skipdata(isa != Isa::Thumb)?,
    }
    Ok(engine)
}

fn objdump(
    program: &Path,
    binary: &Binary,
    isa: Isa,
    start: u64,
    stop: u64,
) -> Result<Vec<(u64, String)>> {
    let output = Command::new(program)
        .args(["-d", "-z", "--no-show-raw-insn"])
        .args([
            format!("--start-address={start:#x}"),
            format!("--stop-address={stop:#x}"),
        ])
        .args(
            (isa == Isa::Thumb)
                .then_some("-Mforce-thumb")
                .filter(|_| !program.to_string_lossy().contains("llvm")),
        )
        .arg(std::path::absolute(&binary.path)?)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let (complaint, listing) = (
        String::from_utf8_lossy(&output.stderr),
        String::from_utf8_lossy(&output.stdout),
    );
    ensure!(
        output.status.success(),
        "{} failed on {}: {}",
        program.display(),
        binary.path.display(),
        complaint.trim()
    );
    let instruction = |line: &str| {
        let (address, text) = line.split_once(':')?;
        let address = u64::from_str_radix(address.trim_start(), 16).ok()?;
        Some((
            address,
            text.split_whitespace().collect::<Vec<_>>().join(" "),
        ))
    };
    Ok(listing.lines().filter_map(instruction).collect())
}
