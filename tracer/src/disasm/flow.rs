//! What an instruction does to the flow of control, told from its text, so that capstone's and
//! objdump's are judged alike.

use super::binary::Isa;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flow {
    Continues,
    /// A conditional branch.
    MayLeave,
    /// A jump, call or return. A straight run can hold one only at its end.
    Leaves,
    /// It enters the kernel, and comes back to the next instruction.
    SystemCall,
    Unknown,
}

const ARM_CONDITIONS: [&str; 16] = [
    "eq", "ne", "cs", "hs", "cc", "lo", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le",
];

impl Flow {
    pub fn of(isa: Isa, text: &str) -> Self {
        let (mnemonic, operands) = text.split_once(' ').unwrap_or((text, ""));
        match isa {
            Isa::X86_64 | Isa::X86 => x86(text),
            Isa::Aarch64 => aarch64(mnemonic),
            Isa::Arm | Isa::Thumb => arm(mnemonic, operands),
            Isa::Other => Self::Unknown,
        }
    }
}

fn x86(text: &str) -> Flow {
    const PREFIXES: [&str; 11] = [
        "bnd", "notrack", "rep", "repz", "repe", "repnz", "repne", "cs", "ds", "data16", "addr32",
    ];
    let mut words = text
        .split(' ')
        .filter(|word| !PREFIXES.contains(word) && !word.starts_with("rex"));
    let mnemonic = words.next().unwrap_or_default();
    let starts = |names: &[&str]| names.iter().any(|name| mnemonic.starts_with(name));
    if starts(&[
        "jmp", "ljmp", "call", "lcall", "ret", "lret", "iret", "sysret", "sysexit",
    ]) {
        Flow::Leaves
    } else if starts(&["j", "loop", "xbegin", "vmlaunch", "vmresume"]) {
        Flow::MayLeave
    } else if starts(&["syscall", "sysenter", "int"]) {
        Flow::SystemCall
    } else {
        Flow::Continues
    }
}

fn aarch64(mnemonic: &str) -> Flow {
    // Pointer authentication adds a key, and `z` for a zero modifier.
    let unauthenticated = ["aaz", "abz", "aa", "ab"]
        .iter()
        .find_map(|key| mnemonic.strip_suffix(key));
    match unauthenticated.unwrap_or(mnemonic) {
        "b" | "bl" | "br" | "blr" | "ret" | "eret" => Flow::Leaves,
        "cbz" | "cbnz" | "tbz" | "tbnz" => Flow::MayLeave,
        "svc" | "hvc" | "smc" => Flow::SystemCall,
        _ if mnemonic.starts_with("b.") || mnemonic.starts_with("bc.") => Flow::MayLeave,
        _ => Flow::Continues,
    }
}

fn arm(mnemonic: &str, operands: &str) -> Flow {
    let mnemonic = mnemonic.trim_end_matches(".w").trim_end_matches(".n");
    let leaves = |name: &str| match name {
        "b" | "bl" | "bx" | "blx" | "tbb" | "tbh" => true,
        "pop" | "ldm" | "ldmia" | "ldmdb" => operands.contains("pc}"),
        "ldr" | "mov" | "movs" | "add" | "sub" | "subs" => operands.starts_with("pc,"),
        _ => false,
    };
    let is_conditional = ARM_CONDITIONS
        .iter()
        .any(|condition| mnemonic.strip_suffix(condition).is_some_and(leaves));
    match mnemonic {
        _ if leaves(mnemonic) => Flow::Leaves,
        _ if is_conditional => Flow::MayLeave,
        "cbz" | "cbnz" => Flow::MayLeave,
        "svc" => Flow::SystemCall,
        _ => Flow::Continues,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn branches_are_told_from_their_look_alikes() {
        let cases = [
            (Isa::X86_64, "notrack jmpq *%rax", Flow::Leaves),
            (Isa::X86_64, "repz ret", Flow::Leaves),
            (Isa::X86_64, "jne 0x10", Flow::MayLeave),
            (Isa::X86_64, "rep stosq %rax, (%rdi)", Flow::Continues),
            (Isa::X86, "int $0x80", Flow::SystemCall),
            (Isa::Aarch64, "retaa", Flow::Leaves),
            (Isa::Aarch64, "b.ne #0x10", Flow::MayLeave),
            (Isa::Aarch64, "bic x0, x0, x1", Flow::Continues),
            (Isa::Arm, "bls #0x10", Flow::MayLeave),
            (Isa::Arm, "bl #0x10", Flow::Leaves),
            (Isa::Thumb, "pop.w {r4, pc}", Flow::Leaves),
            (Isa::Thumb, "popeq {r4, pc}", Flow::MayLeave),
            (Isa::Thumb, "ldr r0, [pc, #4]", Flow::Continues),
        ];
        for (isa, text, flow) in cases {
            assert_eq!(Flow::of(isa, text), flow, "{text}");
        }
    }
}
