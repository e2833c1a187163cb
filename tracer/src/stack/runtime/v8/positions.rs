//! Decodes the tables that lead from an instruction or a bytecode to a line.

use serde::{Deserialize, Serialize};

/// A script with more lines than this is given none.
const MAX_LINES: usize = 1 << 21;

/// V8's `SourcePosition`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    const START: Self = Self(1 << 1);

    /// In characters from the start of the script.
    pub fn offset(self) -> Option<u32> {
        // Such a one is in V8's own C++.
        let is_external = self.0 & 1 != 0;
        (self.0 as u32 >> 1 & 0x3fff_ffff)
            .checked_sub(1)
            .filter(|_| !is_external)
    }

    /// Which of its code's inlined calls it is in.
    pub fn inlined_call(self) -> Option<usize> {
        usize::from((self.0 >> 31) as u16).checked_sub(1)
    }
}

/// Offsets in bytecode or machine code, in rising order, each with the position that holds from there on.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Positions(Vec<(u32, Position)>);

impl Positions {
    /// The table is pairs of signed changes: of the offset, and of the position.
    pub fn decode(mut table: &[u8]) -> Option<Self> {
        let (mut entries, mut offset, mut position) = (Vec::new(), 0_u32, 0_u64);
        let mut next = || signed(&mut table);
        while let Some(step) = next() {
            // The sign says only whether a statement starts there.
            let step = u32::try_from(if step < 0 { !step } else { step }).ok()?;
            offset = offset.checked_add(step)?;
            position = position.wrapping_add_signed(next()?);
            // The changes count from -1, which stands for the function's entry.
            entries.push((offset.saturating_sub(1), Position(position)));
        }
        Some(Self(entries))
    }

    /// Those of baseline code. `lengths` has the bytes of machine code that the prologue takes, and then each bytecode.
    /// `sizes` is [`Layout::bytecode_sizes`](super::layout::Layout::bytecode_sizes).
    pub fn of_baseline(&self, mut lengths: &[u8], bytecode: &[u8], sizes: &[u8]) -> Option<Self> {
        let mut next_length = || u32::try_from(unsigned(&mut lengths)?).ok();
        let (mut entries, mut start, mut offset) = (Vec::new(), next_length()?, 0);
        while let Some(length) = next_length() {
            let position = self.at(offset);
            if entries.last().is_none_or(|&(_, last)| last != position) {
                entries.push((start, position));
            }
            start = start.checked_add(length)?;
            offset += bytecode_size(bytecode.get(offset as usize..)?, sizes)?;
        }
        Some(Self(entries))
    }

    /// A prologue, which comes before the first entry, is at the start of the script. An empty table tells no offset.
    pub fn at(&self, offset: u32) -> Position {
        let after = self.0.partition_point(|&(start, _)| start <= offset);
        match self.0[..after].last() {
            Some(&(_, position)) => position,
            None if self.0.is_empty() => Position::default(),
            None => Position::START,
        }
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// Of the first bytecode. 0 and 1 are prefixes, which make the next one's operands two and four times as wide.
fn bytecode_size(bytecode: &[u8], sizes: &[u8]) -> Option<u32> {
    let (prefix_bytes, width, opcode) = match *bytecode {
        [prefix @ (0 | 1), opcode, ..] => (1, usize::from(prefix) + 1, opcode),
        [opcode, ..] => (0, 0, opcode),
        [] => return None,
    };
    let opcodes = sizes.len() / 3;
    let size = sizes[width * opcodes..][..opcodes].get(usize::from(opcode))?;
    Some(prefix_bytes + u32::from(*size))
}

fn unsigned(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

fn signed(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag = unsigned(bytes)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

/// Where each line of a script but the first starts. V8 keeps such a table only once it has needed one.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lines {
    starts: Vec<u32>,
    length: u32,
    follows_return: bool,
}

impl Lines {
    /// Takes the next characters of the source.
    pub fn extend(&mut self, characters: &[u16]) {
        const LINE_FEED: u16 = 0x0a;
        const RETURN: u16 = 0x0d;
        for &character in characters {
            self.length += 1;
            if character == LINE_FEED && self.follows_return {
                self.starts.pop();
            }
            if matches!(character, LINE_FEED | RETURN | 0x2028 | 0x2029)
                && self.starts.len() <= MAX_LINES
            {
                self.starts.push(self.length);
            }
            self.follows_return = character == RETURN;
        }
    }

    /// From 0. `None` past what was read.
    pub fn line(&self, offset: u32) -> Option<u32> {
        let line = self.starts.partition_point(|&start| start <= offset);
        (offset <= self.length && line < MAX_LINES).then_some(line as u32)
    }

    pub fn size(&self) -> usize {
        size_of_val(&self.starts[..])
    }
}
