//! Finds the addresses that a function's machine code calls and uses. It decodes no more than it must, so some may be by chance.

use foldhash::HashSet;

use crate::stack::Arch;
use crate::stack::runtime::branches::{self, Branch};

/// Each direct call's own address, with its target. `code` starts at `start`.
pub fn calls(arch: Arch, code: &[u8], start: u64) -> Vec<(u64, u64)> {
    const X86_CALL: u8 = 0xe8;
    const ARM64_BL: u32 = 0b10_0101;
    match arch {
        Arch::X86_64 => relative(code, start, |before| before == X86_CALL),
        Arch::Arm64 => (words(code, start).filter(|(_, word)| word >> 26 == ARM64_BL))
            .map(|(at, word)| (at, at.wrapping_add_signed(signed(word, 26) * 4)))
            .collect(),
    }
}

/// The same for each use of a global variable.
pub fn globals(arch: Arch, code: &[u8], start: u64) -> Vec<(u64, u64)> {
    if arch == Arch::X86_64 {
        // The byte before says that the operand counts from the next instruction.
        return relative(code, start, |before| before & 0xc7 == 0x05);
    }
    let words = Vec::from_iter(words(code, start));
    let pair = |&[(at, page), (_, next)]: &[(u64, u32); 2]| {
        let is_adrp = page & 0x9f00_0000 == 0x9000_0000;
        (is_adrp && next >> 5 & 31 == page & 31).then_some(())?;
        let pages = signed((page >> 5 & 0x7_ffff) << 2 | page >> 29 & 3, 21);
        // The next instruction adds the rest, or loads or stores there.
        let scale = match next {
            _ if next & 0xffc0_0000 == 0x9100_0000 => 0,
            _ if next & 0x3b00_0000 == 0x3900_0000 => next >> 30,
            _ => return None,
        };
        let rest = i64::from((next >> 10 & 0xfff) << scale);
        Some((at, (at & !0xfff).wrapping_add_signed((pages << 12) + rest)))
    };
    words.array_windows().filter_map(pair).collect()
}

/// Each of x86's atomic additions and exchanges, with the number that it adds to a register for its address.
pub fn atomics(arch: Arch, code: &[u8], start: u64) -> Vec<(u64, u64)> {
    let displacement = |bytes: &[u8]| {
        let ([0xf0, 0x40..=0x4f, rest @ ..] | [0xf0, rest @ ..]) = bytes else {
            return None;
        };
        let [0x0f, 0xb1 | 0xc1, operand, rest @ ..] = rest else {
            return None;
        };
        // A byte for an index may come first.
        let rest = rest.get(usize::from(operand & 7 == 4)..)?;
        match operand >> 6 {
            0 => Some(0),
            1 => Some(u64::from(*rest.first()?)),
            _ => Some(u32::from_le_bytes(*rest.first_chunk()?).into()),
        }
    };
    let places = (0..code.len()).filter(|_| arch == Arch::X86_64);
    let atomic = |at: usize| Some((start.wrapping_add(at as u64), displacement(&code[at..])?));
    places.filter_map(atomic).collect()
}

/// Whether the code can go from one offset to one of some others, past no branch that `is_barred`.
pub fn can_reach(
    (arch, code): (Arch, &[u8]),
    (from, goals): (u32, &[u32]),
    is_barred: impl Fn(u32) -> bool,
) -> bool {
    let branches = branches::of(arch, code, 0);
    let (mut untried, mut tried) = (vec![from], HashSet::default());
    while let Some(from) = untried.pop() {
        let Some((at, branch)) = branches.get(branches.partition_point(|it| it.0 < from)) else {
            continue;
        };
        if goals.iter().any(|goal| (from..*at).contains(goal)) {
            return true;
        }
        match *branch {
            _ if !tried.insert(*at) || is_barred(*at) => {}
            Branch::Always(target) => untried.push(target),
            Branch::Conditional { target, next } => untried.extend([target, next]),
            Branch::Away => {}
        }
    }
    false
}

/// x86's distances of 32 bits that come after a byte which `fits`.
fn relative(code: &[u8], start: u64, fits: impl Fn(u8) -> bool) -> Vec<(u64, u64)> {
    let target = |(into, &[before, a, b, c, d]): (u64, &[u8; 5])| {
        let (at, distance) = (start.wrapping_add(into), i32::from_le_bytes([a, b, c, d]));
        fits(before).then(|| (at, at.wrapping_add_signed(5 + i64::from(distance))))
    };
    (0..).zip(code.array_windows()).filter_map(target).collect()
}

fn words(code: &[u8], start: u64) -> impl Iterator<Item = (u64, u32)> {
    let word = move |(at, bytes): (u64, _)| (start.wrapping_add(4 * at), u32::from_le_bytes(bytes));
    (0..).zip(code.as_chunks().0.iter().copied()).map(word)
}

/// The number in the low bits of a word.
fn signed(word: u32, bits: u32) -> i64 {
    ((word << (32 - bits)).cast_signed() >> (32 - bits)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_atomic_has_its_displacement_in_each_form() {
        let forms = [
            &b"\xf0\x0f\xb1\x1a"[..],              // lock cmpxchg [rdx], ebx
            b"\xf0\x0f\xc1\x59\x10",               // lock xadd [rcx + 0x10], ebx
            b"\xf0\x41\x0f\xb1\x9c\x24\0\x01\0\0", // lock cmpxchg [r12 + 0x100], ebx
        ];
        let found = atomics(Arch::X86_64, &forms.concat(), 100);
        assert_eq!(found, [(100, 0), (104, 0x10), (109, 0x100)]);
    }

    #[test]
    fn code_reaches_nothing_past_a_return_or_a_barred_branch() {
        // 0: je 4; 2: nop; ret; 4: nop; 5: jmp 0
        let code = (Arch::X86_64, &b"\x74\x02\x90\xc3\x90\xeb\xf9"[..]);
        assert!(can_reach(code, (4, &[2]), |_| false));
        assert!(!can_reach(code, (4, &[2]), |at| at == 0));
        assert!(!can_reach(code, (2, &[4]), |_| false));
    }

    #[test]
    fn calls_and_globals_are_found_in_the_code_of_both_architectures() {
        // lea rcx, [rip + 0x100]; call -0x10
        let x86 = [0x48, 0x8d, 0x0d, 0, 1, 0, 0, 0xe8, 0xf0, 0xff, 0xff, 0xff];
        assert_eq!(globals(Arch::X86_64, &x86, 0x1000), [(0x1002, 0x1107)]);
        assert_eq!(calls(Arch::X86_64, &x86, 0x1000), [(0x1007, 0xffc)]);
        // adrp x0, +0x5000; add x0, x0, #0x10; adrp x27, -0x1000; ldr x1, [x27, #0x18]; bl -8
        let arm64 = [
            0xb000_0020_u32,
            0x9100_4000,
            0xf0ff_fffb,
            0xf940_0f61,
            0x97ff_fffe,
        ];
        let arm64 = arm64.map(u32::to_le_bytes);
        let found = globals(Arch::Arm64, arm64.as_flattened(), 0x4100);
        assert_eq!(found, [(0x4100, 0x9010), (0x4108, 0x3018)]);
        assert_eq!(
            calls(Arch::Arm64, arm64.as_flattened(), 0x4100),
            [(0x4110, 0x4108)]
        );
    }
}
