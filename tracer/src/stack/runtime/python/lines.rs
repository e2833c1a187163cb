//! Finds an instruction's line in a code object's `co_linetable`. An instruction is two bytes.

/// 3.10's table is pairs of a length in bytes and a change of line.
pub fn in_3_10(table: &[u8], first_line: u32, instruction: u64) -> u32 {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[bytes, change] in table.as_chunks().0 {
        if change.cast_signed() != NO_LINE {
            line = line.wrapping_add_signed(change.cast_signed().into());
        }
        end += u64::from(bytes);
        if instruction < end / 2 {
            break;
        }
    }
    line
}

/// From 3.11, only the first byte of an entry has its high bit set. It holds a form and a length.
pub fn from_3_11(table: &[u8], first_line: u32, instruction: u64) -> u32 {
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let change = match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form - 10),
            13 | 14 => signed_varint(&entry[1..]),
            _ => 0,
        };
        line = line.wrapping_add_signed(change);
        end += u64::from(entry[0] & 7) + 1;
        if instruction < end {
            break;
        }
    }
    line
}

/// Six bits to a byte, lowest first. The lowest bit is the sign.
fn signed_varint(bytes: &[u8]) -> i32 {
    let len = bytes
        .iter()
        .position(|byte| byte & 0x40 == 0)
        .map_or(0, |last| last + 1);
    let value = bytes[..len]
        .iter()
        .rfold(0_u32, |value, byte| value << 6 | u32::from(byte & 0x3f));
    (value >> 1).cast_signed() * if value & 1 == 0 { 1 } else { -1 }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn each_instruction_has_the_line_of_its_entry(entries in prop::collection::vec((1..=8_u8, -127..=127_i8), 1..20)) {
            let (mut old, mut new, mut lines, mut line) = (Vec::new(), Vec::new(), Vec::new(), 5000_u32);
            for (length, change) in entries {
                let number = change.unsigned_abs() << 1 | u8::from(change < 0);
                old.extend([2 * length, change.cast_unsigned()]);
                new.extend([0x80 | 13 << 3 | (length - 1), 0x40 | number & 0x3f, number >> 6]);
                line = line.wrapping_add_signed(change.into());
                lines.extend(std::iter::repeat_n(line, length.into()));
            }
            for (line, instruction) in lines.into_iter().zip(0..) {
                prop_assert_eq!([in_3_10(&old, 5000, instruction), from_3_11(&new, 5000, instruction)], [line; 2]);
            }
        }
    }
}
