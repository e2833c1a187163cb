//! Checks that each chain of calls fits the stack. From Linux 6.13 each function has one of its own, so a new kernel doesn't tell.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionIndex, SymbolKind};

const MAX_BYTES: u32 = 512;
/// The verifier rounds each frame up to this.
const FRAME_STEP: u32 = 32;
const FRAME_POINTER: u8 = 10;
/// Classes of instructions.
const LOAD: u8 = 1;
const STORES: [u8; 2] = [2, 3];
/// The opcode and the registers of a call within the object.
const LOCAL_CALL: [u8; 2] = [0x85, 0x10];

/// A section, and an offset in it.
type Place = (SectionIndex, u64);

struct Function<'a> {
    name: &'a str,
    frame_bytes: u32,
    callees: Vec<Place>,
}

pub fn check(bytes: &[u8]) -> Result<()> {
    let functions = functions(&object::File::parse(bytes)?)?;
    let chains = functions.keys().map(|&it| deepest(&functions, it));
    let (bytes, chain) = chains.max().unwrap_or_default();
    ensure!(
        bytes <= MAX_BYTES,
        "these calls take {bytes} bytes of stack, and may take {MAX_BYTES}:{chain}"
    );
    Ok(())
}

/// The verifier allows no recursion, so this ends.
fn deepest(functions: &HashMap<Place, Function>, place: Place) -> (u32, String) {
    let Some(own) = functions.get(&place) else {
        return Default::default();
    };
    let below = own.callees.iter().map(|&it| deepest(functions, it));
    let (bytes, chain) = below.max().unwrap_or_default();
    let line = format!("\n{:4} {}", own.frame_bytes, own.name);
    (own.frame_bytes + bytes, line + &chain)
}

fn functions<'a>(file: &object::File<'a>) -> Result<HashMap<Place, Function<'a>>> {
    let mut functions = HashMap::new();
    for symbol in file.symbols().filter(|it| it.kind() == SymbolKind::Text) {
        let Some(index) = symbol.section_index() else {
            continue;
        };
        let section = file.section_by_index(index)?;
        let relocations: HashMap<_, _> = section.relocations().collect();
        let code = &section.data()?[symbol.address() as usize..][..symbol.size() as usize];
        let (mut used, mut callees) = (1, Vec::new());
        for (at, instruction) in (symbol.address()..).step_by(8).zip(code.as_chunks::<8>().0) {
            let [opcode, registers, low, high, operand @ ..] = *instruction;
            let is_on_stack = match opcode & 7 {
                LOAD => registers >> 4 == FRAME_POINTER,
                class => STORES.contains(&class) && registers & 15 == FRAME_POINTER,
            };
            if is_on_stack {
                used = used.max(i16::from_le_bytes([low, high]).unsigned_abs().into());
            } else if [opcode, registers] == LOCAL_CALL {
                let (section, base) = match relocations.get(&at).map(|it| it.target()) {
                    Some(RelocationTarget::Symbol(target)) => {
                        let target = file.symbol_by_index(target)?;
                        (target.section_index().unwrap_or(index), target.address())
                    }
                    _ => (index, at),
                };
                let distance = 8 * (i64::from(i32::from_le_bytes(operand)) + 1);
                callees.push((section, base.wrapping_add_signed(distance)));
            }
        }
        let function = Function {
            name: symbol.name()?,
            frame_bytes: u32::next_multiple_of(used, FRAME_STEP),
            callees,
        };
        functions.insert((index, symbol.address()), function);
    }
    Ok(functions)
}
