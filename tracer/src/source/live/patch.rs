//! Fits the object to the running kernel before it is loaded, by filling in its placeholder instructions.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, SectionKind};
use tracer_common::abi::{Config, placeholder};

const MOVE_32: u8 = 0xb4;
const MOVE: u8 = 0xb7;
const CALL: u8 = 0x85;
/// As a call's source register: the callee is the kernel's function with this BTF id.
const KERNEL_FUNCTION: u8 = 2 << 4;

/// The result is aligned as its parser needs.
pub fn fitted(object: &[u8], config: &Config) -> Result<Vec<u64>> {
    let mut words = vec![0; object.len().div_ceil(8)];
    let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..object.len()];
    bytes.copy_from_slice(object);
    let settings: &[u32] = bytemuck::cast_slice(std::slice::from_ref(config));
    let elf = object::File::parse(object)?;
    for section in elf.sections().filter(|it| it.kind() == SectionKind::Text) {
        let (start, size) = section.file_range().context("code is missing")?;
        let (instructions, _) = bytes[start as usize..(start + size) as usize].as_chunks_mut::<8>();
        for [code, registers, _, _, operand @ ..] in instructions {
            let known = u32::from_le_bytes(*operand);
            let value = match (*code, known.wrapping_sub(placeholder::SETTING) as usize / 4) {
                (MOVE_32, at) if at < settings.len() => settings[at],
                (CALL, _) if known == placeholder::CAST => {
                    // A kernel that lacks the function refuses a call of it, even one that is never reached.
                    (*code, *registers) = match config.layout.cast_function {
                        0 => (MOVE, 0),
                        _ => (CALL, KERNEL_FUNCTION),
                    };
                    config.layout.cast_function
                }
                _ => continue,
            };
            *operand = value.to_le_bytes();
        }
    }
    Ok(words)
}
