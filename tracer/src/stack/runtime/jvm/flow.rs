//! Finds the point that stands for an instruction of compiled code which has none: the first that the code will reach.
//!
//! That is not always the next by address. The compiler often puts a loop's only point above its body, and then the next belongs to whatever was inlined after it.

use super::blob::Nmethod;
use super::instructions::ends_in_call;
use crate::stack::Arch;
use crate::stack::runtime::branches::{self, Branch};

/// How many straight runs of code are followed, and how far each.
const MAX_RUNS: usize = 16;
const MAX_RUN_BYTES: u32 = 2048;

/// The offset of the point, for the instruction at `start`. A loop is taken to go round, and any other branch not to be taken.
/// If the method returns first, the next point by address has to do.
pub fn point_for(arch: Arch, nmethod: &Nmethod, start: u32) -> Option<u32> {
    if let Some(&point) = nmethod.known_points.borrow().get(&start) {
        return point;
    }
    let point = reached_from(arch, nmethod, start).or(nmethod.point_from(start + 1));
    nmethod.known_points.borrow_mut().insert(start, point);
    point
}

fn reached_from(arch: Arch, nmethod: &Nmethod, start: u32) -> Option<u32> {
    let code = &nmethod.instructions;
    // The next to follow is the last.
    let (mut untried, mut tried) = (vec![start], Vec::new());
    'runs: while tried.len() < MAX_RUNS {
        let from = untried.pop()?;
        if tried.contains(&from) {
            continue;
        }
        tried.push(from);
        // A point at the start may be that of a call which has returned, or which this path has jumped over.
        let is_behind = ends_in_call(arch, code.get(..from as usize)?);
        let point = nmethod.point_from(from + u32::from(is_behind));
        let end = point.unwrap_or(code.len() as u32).min(from + MAX_RUN_BYTES);
        for (_, branch) in branches::of(arch, code.get(from as usize..end as usize)?, from) {
            match branch {
                Branch::Conditional { target, next } if target >= next => {
                    untried.push(target);
                    continue;
                }
                Branch::Conditional { target, next } => untried.extend([next, target]),
                Branch::Always(target) => untried.push(target),
                Branch::Away => return None,
            }
            continue 'runs;
        }
        return point;
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(arch: Arch, code: &[u8], points: &[u32], start: u32) -> Option<u32> {
        let nmethod = Nmethod {
            instructions: code.into(),
            points: points.iter().map(|&offset| (offset, 0)).collect(),
            ..Nmethod::default()
        };
        point_for(arch, &nmethod, start)
    }

    #[test]
    fn a_loops_body_has_the_loops_own_point_wherever_that_is() {
        let x86 = [
            &b"\x85\x00"[..], // 0: test [rax], eax, which polls for a safepoint
            b"\x7d\x08",      // 2: jge 12
            b"\xff\xc1",      // 4: inc ecx
            b"\x7c\xfc",      // 6: jl 4
            b"\xeb\xf6",      // 8: jmp 0
            b"\x90\xc3",      // 10: nop; ret
            b"\x90\xff\xd0",  // 12: nop; call rax
            b"\xc3",          // 15
        ];
        let points =
            [4, 6, 8, 10, 12].map(|start| point(Arch::X86_64, &x86.concat(), &[0, 15], start));
        assert_eq!(points, [0, 0, 0, 15, 15].map(Some));
        let arm64 = [
            0xb940_011f_u32, // 0: ldr wzr, [x8], which polls
            0xd503_201f,     // 4: nop
            0x54ff_ffcb,     // 8: b.lt 0
            0xd63f_0100,     // 12: blr x8
            0xd65f_03c0,     // 16: ret
        ];
        let arm64 = arm64.map(u32::to_le_bytes).concat();
        let points = [4, 12, 16].map(|start| point(Arch::Arm64, &arm64, &[0, 16], start));
        assert_eq!(points, [Some(0), Some(16), None]);
    }
}
