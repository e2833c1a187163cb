//! HotSpot's compressed streams, in which it keeps tables of lines and the scopes of compiled code.

/// A byte below this is a number's last.
const FIRST_HIGH_BYTE: u8 = 192;
/// Each byte of a number counts this many bits more than the one before.
const BITS_PER_BYTE: u32 = 6;
const MAX_NUMBER_BYTES: u32 = 5;

pub struct Stream<'a> {
    bytes: &'a [u8],
    /// From JDK 20 a number has no byte 0, so each is one more.
    lowest_byte: u8,
}

impl<'a> Stream<'a> {
    pub fn new(bytes: &'a [u8], version: u64) -> Self {
        let lowest_byte = u8::from(version >= 20);
        Self { bytes, lowest_byte }
    }

    fn byte(&mut self) -> Option<u8> {
        self.bytes.split_off_first().copied()
    }

    /// In the coding that HotSpot calls `UNSIGNED5`.
    pub fn unsigned(&mut self) -> Option<u32> {
        let mut sum = 0_u32;
        for place in 0..MAX_NUMBER_BYTES {
            let byte = self.byte()?;
            let digit = u32::from(byte.checked_sub(self.lowest_byte)?);
            sum = sum.wrapping_add(digit << (BITS_PER_BYTE * place));
            if byte < FIRST_HIGH_BYTE {
                break;
            }
        }
        Some(sum)
    }

    /// The lowest bit is the sign.
    fn signed(&mut self) -> Option<i32> {
        let number = self.unsigned()?;
        Some((number >> 1).cast_signed() ^ -(number & 1).cast_signed())
    }

    /// A method's table of lines: where each line starts in the bytecodes, and its number. They are in no order.
    pub fn lines(mut self) -> Vec<(u16, u16)> {
        let next = |&(index, line): &(u16, u16)| {
            let (index_step, line_step) = match self.byte()? {
                0 => return None,
                0xff => (self.signed()?, self.signed()?),
                both => (i32::from(both >> 3), i32::from(both & 7)),
            };
            let step = |from: u16, by| u16::try_from(i32::from(from).checked_add(by)?).ok();
            Some((step(index, index_step)?, step(line, line_step)?))
        };
        std::iter::successors(Some((0, 0)), next).skip(1).collect()
    }
}
