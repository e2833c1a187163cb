//! Finds where machine code may jump.

use capstone::{Capstone, Insn, Mode, NO_EXTRA_MODE};

use crate::stack::Arch;

/// The address at which code is decoded. capstone prints a smaller number without its `0x`.
const BASE: u64 = 0x10;

thread_local! {
    static X86_64: Option<Capstone> = decoder(capstone::Arch::X86, Mode::Mode64);
    static ARM64: Option<Capstone> = decoder(capstone::Arch::ARM64, Mode::Arm);
}

fn decoder(arch: capstone::Arch, mode: Mode) -> Option<Capstone> {
    Capstone::new_raw(arch, mode, NO_EXTRA_MODE, None).ok()
}

/// Each is in terms of offsets in the code.
pub enum Branch {
    Always(u32),
    Conditional {
        target: u32,
        next: u32,
    },
    /// A return, or a jump to where only a register tells.
    Away,
}

impl Branch {
    fn of(instruction: &Insn) -> Option<Self> {
        let offset = |address: u64| u32::try_from(address.checked_sub(BASE)?).ok();
        let target = || {
            let last = instruction.op_str()?.rsplit([' ', '#']).next()?;
            offset(u64::from_str_radix(last.strip_prefix("0x")?, 16).ok()?)
        };
        match instruction.mnemonic()? {
            "jmp" | "b" => Some(target().map_or(Self::Away, Self::Always)),
            "ret" | "br" => Some(Self::Away),
            name if ["j", "b.", "cbz", "cbnz", "tbz", "tbnz"]
                .iter()
                .any(|it| name.starts_with(it)) =>
            {
                Some(Self::Conditional {
                    target: target()?,
                    next: offset(instruction.address() + instruction.len() as u64)?,
                })
            }
            _ => None,
        }
    }
}

/// Each branch after its own offset, up to the first bytes that can't be decoded. `code` starts at `offset`.
pub fn of(arch: Arch, code: &[u8], offset: u32) -> Vec<(u32, Branch)> {
    let placed = |it: &Insn| Some(((it.address() - BASE) as u32, Branch::of(it)?));
    let decode = |decoder: &Option<Capstone>| {
        let instructions = decoder
            .as_ref()?
            .disasm_all(code, BASE + u64::from(offset))
            .ok()?;
        Some(instructions.iter().filter_map(placed).collect())
    };
    arch.pick(&X86_64, &ARM64).with(decode).unwrap_or_default()
}
