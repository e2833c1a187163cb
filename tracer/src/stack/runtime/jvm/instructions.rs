//! Tells from a compiled method's instructions how much of its frame is on the stack, and whether an address follows a call.
//!
//! HotSpot has no unwinding tables, but its compilers all write the same few prologues and epilogues.

use crate::stack::Arch;

/// How much of a frame is on the stack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Built {
    /// The stack is as the call left it.
    Nothing,
    /// Only the return address and the caller's frame pointer.
    Link,
    /// All its space, but those two have not both been stored.
    Space,
    All,
}

/// `done` is the code before the interrupted instruction, and `next` the code from there on.
pub fn in_prologue(arch: Arch, done: &[u8], next: &[u8]) -> Built {
    match arch {
        Arch::X86_64 => x86::in_prologue(done, next),
        Arch::Arm64 => arm64::in_prologue(done),
    }
}

/// The same anywhere after the prologue, where an epilogue may be under way.
pub fn in_body(arch: Arch, done: &[u8], next: &[u8], frame_bytes: u64) -> Built {
    match arch {
        Arch::X86_64 => x86::in_body(done, next, frame_bytes),
        Arch::Arm64 => arm64::in_body(done, next),
    }
}

pub fn ends_in_call(arch: Arch, done: &[u8]) -> bool {
    match arch {
        Arch::X86_64 => matches!(done, [.., 0xe8, _, _, _, _] | [.., 0xff, 0xd0..=0xd7]),
        Arch::Arm64 => arm64::latest_first(done).next().is_some_and(arm64::is_call),
    }
}

mod x86 {
    use super::Built;

    const PUSH_RBP: u8 = 0x55;
    const POP_RBP: u8 = 0x5d;
    const RET: u8 = 0xc3;
    /// After its `pop rbp`, an epilogue polls for a safepoint in at most this many bytes, and then returns.
    const POLL_BYTES: usize = 13;
    /// What comes before the prologue checks the receiver's class, and is no longer than this.
    const MAX_PROLOGUE_BYTES: usize = 256;

    /// It is `push rbp; sub rsp, N`, or else `sub rsp, N; mov [rsp + N - 8], rbp`.
    pub fn in_prologue(done: &[u8], next: &[u8]) -> Built {
        let done = &done[done.len().saturating_sub(MAX_PROLOGUE_BYTES)..];
        let is_sub_rsp = |it: &[u8]| matches!(it, [0x48, 0x81 | 0x83, 0xec]);
        match (done.windows(3).any(is_sub_rsp), done, next) {
            (true, _, [0x48, 0x89, 0x6c | 0xac, 0x24, ..]) => Built::Space,
            (true, ..) => Built::All,
            // There may be a `mov rbp, rsp` between the two.
            (false, [.., PUSH_RBP] | [.., PUSH_RBP, 0x48, 0x89 | 0x8b, _], _) => Built::Link,
            (false, ..) => Built::Nothing,
        }
    }

    /// An epilogue is `add rsp, N; pop rbp`, the poll, and `ret`.
    pub fn in_body(done: &[u8], next: &[u8], frame_bytes: u64) -> Built {
        let freed = frame_bytes.wrapping_sub(16);
        let ends_in_add_rsp = |code: &[u8]| match *code {
            [.., 0x48, 0x83, 0xc4, bytes] => u64::from(bytes) == freed,
            [.., 0x48, 0x81, 0xc4, a, b, c, d] => {
                u64::from(u32::from_le_bytes([a, b, c, d])) == freed
            }
            _ => false,
        };
        let recent = (0..done.len()).rev().take(POLL_BYTES + 1);
        let has_popped = recent
            .take_while(|&at| done[at] != RET)
            .any(|at| done[at] == POP_RBP && ends_in_add_rsp(&done[..at]));
        match next.first() {
            Some(&RET) => Built::Nothing,
            Some(&POP_RBP) => Built::Link,
            _ if has_popped => Built::Nothing,
            _ => Built::All,
        }
    }
}

mod arm64 {
    use super::Built;

    const RET: u32 = 0xd65f_03c0;
    /// `stp x29, x30, [sp, #-16]!` and `ldp x29, x30, [sp], #16`.
    const PUSH_LINK: u32 = 0xa9bf_7bfd;
    const POP_LINK: u32 = 0xa8c1_7bfd;
    /// After it has freed the frame, an epilogue polls for a safepoint in at most this many instructions, and then returns.
    const POLL_INSTRUCTIONS: usize = 4;
    const MAX_PROLOGUE_INSTRUCTIONS: usize = 64;

    pub fn latest_first(done: &[u8]) -> impl Iterator<Item = u32> {
        let (instructions, _) = done.as_chunks();
        instructions.iter().rev().copied().map(u32::from_le_bytes)
    }

    /// `bl` or `blr`.
    pub fn is_call(instruction: u32) -> bool {
        instruction >> 26 == 0b10_0101 || instruction & 0xffff_fc1f == 0xd63f_0000
    }

    fn is_sub_sp(instruction: u32) -> bool {
        instruction & 0xff80_03ff == 0xd100_03ff
    }

    fn is_add_sp(instruction: u32) -> bool {
        instruction & 0xff80_03ff == 0x9100_03ff
    }

    /// `stp x29, x30, [sp, #N]` and `ldp x29, x30, [sp, #N]`.
    fn stores_link(instruction: u32) -> bool {
        instruction & 0xffc0_7fff == 0xa900_7bfd
    }

    fn loads_link(instruction: u32) -> bool {
        instruction & 0xffc0_7fff == 0xa940_7bfd
    }

    /// It makes the space and then stores the link. For a large frame it pushes the link first.
    pub fn in_prologue(done: &[u8]) -> Built {
        let has = |is_it: fn(u32) -> bool| {
            latest_first(done)
                .take(MAX_PROLOGUE_INSTRUCTIONS)
                .any(is_it)
        };
        match (has(is_sub_sp), has(|it| it == PUSH_LINK || stores_link(it))) {
            (false, false) => Built::Nothing,
            (false, true) => Built::Link,
            (true, false) => Built::Space,
            (true, true) => Built::All,
        }
    }

    /// An epilogue undoes either in the opposite order.
    pub fn in_body(done: &[u8], next: &[u8]) -> Built {
        let recent = latest_first(done).take(POLL_INSTRUCTIONS + 2);
        let recent = Vec::from_iter(recent.take_while(|&it| it != RET));
        let frees_frame =
            |pair: &[u32]| pair[0] == POP_LINK || (is_add_sp(pair[0]) && loads_link(pair[1]));
        match recent.windows(2).any(frees_frame) {
            _ if next.starts_with(&POP_LINK.to_le_bytes()) => Built::Link,
            true => Built::Nothing,
            false => Built::All,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Built::{All, Link, Nothing, Space};
    use super::*;

    /// Each instruction comes with what is built just before it runs.
    fn assert_each(listing: &[(Built, &[u8])], built: impl Fn(&[u8], &[u8]) -> Built) {
        let code = Vec::from_iter(listing.iter().flat_map(|it| it.1).copied());
        let mut offset = 0;
        for (expected, instruction) in listing {
            let (done, next) = code.split_at(offset);
            assert_eq!(built(done, next), *expected, "{instruction:x?}");
            offset += instruction.len();
        }
    }

    #[test]
    fn each_instruction_of_x86s_prologues_and_epilogues_has_its_part_of_the_frame() {
        let prologue = |done: &[u8], next: &[u8]| in_prologue(Arch::X86_64, done, next);
        let pushing: [(_, &[u8]); _] = [
            (Nothing, b"\x89\x84\x24\0\xc0\xfe\xff"), // mov [rsp - 0x14000], eax
            (Nothing, b"\x55"),                       // push rbp
            (Link, b"\x48\x83\xec\x30"),              // sub rsp, 0x30
            (All, b"\x90"),
        ];
        assert_each(&pushing, prologue);
        let storing: [(_, &[u8]); _] = [
            (Nothing, b"\x48\x81\xec\x18\0\0\0"), // sub rsp, 0x18
            (Space, b"\x48\x89\x6c\x24\x10"),     // mov [rsp + 0x10], rbp
            (All, b"\x90"),
        ];
        assert_each(&storing, prologue);
        let epilogue: [(_, &[u8]); _] = [
            (All, b"\x48\x83\xc4\x30"),             // add rsp, 0x30
            (Link, b"\x5d"),                        // pop rbp
            (Nothing, b"\x49\x3b\xa7\x40\x03\0\0"), // cmp rsp, [r15 + 0x340]
            (Nothing, b"\x0f\x87\x01\0\0\0"),       // ja
            (Nothing, b"\xc3"),                     // ret
            (All, b"\x90"),
        ];
        assert_each(&epilogue, |done, next| {
            in_body(Arch::X86_64, done, next, 0x40)
        });
    }

    #[test]
    fn so_has_each_of_arm64s() {
        let bytes = u32::to_le_bytes;
        let prologue: [(_, &[u8]); _] = [
            (Nothing, &bytes(0xd140_53e9)), // sub x9, sp, #0x14000
            (Nothing, &bytes(0xd100_c3ff)), // sub sp, sp, #0x30
            (Space, &bytes(0xa902_7bfd)),   // stp x29, x30, [sp, #32]
            (All, &bytes(0xd503_201f)),
        ];
        assert_each(&prologue, |done, next| in_prologue(Arch::Arm64, done, next));
        let epilogue: [(_, &[u8]); _] = [
            (All, &bytes(0xa942_7bfd)),     // ldp x29, x30, [sp, #32]
            (All, &bytes(0x9100_c3ff)),     // add sp, sp, #0x30
            (Nothing, &bytes(0xf941_a388)), // ldr x8, [x28, #832]
            (Nothing, &bytes(0xeb28_63ff)), // cmp sp, x8
            (Nothing, &bytes(0x5400_0008)), // b.hi
            (Nothing, &bytes(0xd65f_03c0)), // ret
            (All, &bytes(0xd503_201f)),
        ];
        assert_each(&epilogue, |done, next| {
            in_body(Arch::Arm64, done, next, 0x30)
        });
    }
}
