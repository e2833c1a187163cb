//! DWARF's unwinding tables: `.eh_frame` and `.debug_frame`.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindOffset, UnwindSection, Vendor,
};
use object::{Object, ObjectSection};
use serde::{Deserialize, Serialize};

use super::elf::{Elf, section_bytes};
use super::rule::{Formula, Rule, Saved};

type Slice<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Section {
    EhFrame,
    DebugFrame,
}

impl Section {
    fn name(self) -> &'static str {
        match self {
            Self::EhFrame => ".eh_frame",
            Self::DebugFrame => ".debug_frame",
        }
    }
}

/// One section, with an index of the functions in it.
#[derive(Serialize, Deserialize)]
pub struct CallFrames {
    section: Section,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    address: u64,
    /// Each function's addresses, and the offset of its entry.
    functions: Vec<(Range<u64>, usize)>,
}

/// Runs `$body` with gimli's reader of the section, of which each kind has its own type.
macro_rules! with_reader {
    ($table:expr, |$reader:ident| $body:expr) => {
        match $table.section {
            Section::EhFrame => with_reader!(EhFrame, $table, $reader, $body),
            Section::DebugFrame => with_reader!(DebugFrame, $table, $reader, $body),
        }
    };
    ($kind:ident, $table:expr, $reader:ident, $body:expr) => {{
        let mut $reader = $kind::new(&$table.bytes, LittleEndian);
        // x86-64's tables use no operation that this gives another meaning.
        $reader.set_vendor(Vendor::AArch64);
        $body
    }};
}

impl CallFrames {
    pub fn of(elf: &Elf, section: Section, most_bytes: u64) -> anyhow::Result<Self> {
        let address = (elf.section_by_name(section.name())).map_or(0, |found| found.address());
        let bytes = section_bytes(elf, section.name(), most_bytes)?;
        Ok(Self::new(section, address, bytes.into()))
    }

    fn new(section: Section, address: u64, bytes: Vec<u8>) -> Self {
        let mut table = Self {
            section,
            bytes,
            address,
            functions: Vec::new(),
        };
        table.functions = with_reader!(table, |reader| index(&reader, &table.bases()));
        table
    }

    fn bases(&self) -> BaseAddresses {
        BaseAddresses::default().set_eh_frame(self.address)
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.functions[..])
    }

    fn entry(&self, address: u64) -> Option<&(Range<u64>, usize)> {
        let after = self
            .functions
            .partition_point(|(range, _)| range.start <= address);
        self.functions[..after]
            .last()
            .filter(|(range, _)| range.contains(&address))
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.entry(address)?.0.start)
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        let offset = self.entry(address)?.1;
        with_reader!(self, |reader| rule(&reader, &self.bases(), offset, address))
    }
}

fn index<'a, S: UnwindSection<Slice<'a>>>(
    section: &S,
    bases: &BaseAddresses,
) -> Vec<(Range<u64>, usize)> {
    let (mut entries, mut functions) = (section.entries(bases), Vec::new());
    while let Ok(Some(entry)) = entries.next() {
        // A linker leaves the entries of the functions that it dropped at address 0.
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.initial_address() != 0
            && entry.len() != 0
        {
            functions.push((entry.initial_address()..entry.end_address(), entry.offset()));
        }
    }
    functions.sort_unstable_by_key(|(range, _)| range.start);
    functions
}

fn rule<'a, S>(section: &S, bases: &BaseAddresses, offset: usize, address: u64) -> Option<Rule>
where
    S: UnwindSection<Slice<'a>, Offset: UnwindOffset>,
{
    let entry = section
        .fde_from_offset(bases, offset.into(), S::cie_from_offset)
        .ok()?;
    if entry.is_signal_trampoline() {
        return Some(Rule::Signal);
    }
    let mut context = UnwindContext::new();
    let row = entry
        .unwind_info_for_address(section, bases, &mut context, address)
        .ok()?;
    let expression = |code: &UnwindExpression<usize>| {
        Some(Formula::Expression(
            code.get(section).ok()?.0.slice().into(),
        ))
    };
    let cfa = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => Formula::Register(register.0, *offset),
        CfaRule::Expression(code) => expression(code)?,
    };
    let saved = row.registers().filter_map(|(register, rule)| {
        let saved = match rule {
            RegisterRule::Offset(offset) => Saved::At(Formula::FromCfa(*offset)),
            RegisterRule::ValOffset(offset) => Saved::Is(Formula::FromCfa(*offset)),
            RegisterRule::Register(other) => Saved::Is(Formula::Register(other.0, 0)),
            RegisterRule::Expression(code) => Saved::At(expression(code)?),
            RegisterRule::ValExpression(code) => Saved::Is(expression(code)?),
            _ => return None,
        };
        Some((register.0, saved))
    });
    Some(Rule::Table {
        cfa,
        saved: saved.collect(),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::stack::{Arch, Registers};

    /// A `.debug_frame` with one function at 0x1000. It starts with CFA = rsp + 8 and the return address below that.
    fn table(program: &[u8]) -> CallFrames {
        let common = [&[0xff; 4][..], &[1, 0, 1, 0x78, 16, 0x0c, 7, 8, 0x90, 1]].concat();
        let function = [
            &[0; 4][..],
            &0x1000_u64.to_le_bytes(),
            &0x40_u64.to_le_bytes(),
            program,
        ]
        .concat();
        let sized = |entry: Vec<u8>| [(entry.len() as u32).to_le_bytes().to_vec(), entry].concat();
        CallFrames::new(
            Section::DebugFrame,
            0,
            [sized(common), sized(function)].concat(),
        )
    }

    #[test]
    fn a_rule_holds_from_its_instruction_to_the_end_of_its_function() {
        // After one byte, the CFA is rsp + 16.
        let table = table(&[0x41, 0x0e, 16]);
        let cfa = |address| match table.rule(address)? {
            Rule::Table {
                cfa: Formula::Register(7, offset),
                ..
            } => Some(offset),
            other => panic!("{other:?}"),
        };
        assert_eq!(
            [0xfff, 0x1000, 0x1001, 0x103f, 0x1040].map(cfa),
            [None, Some(8), Some(16), Some(16), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_program_unwinds_down_the_stack(program in prop::collection::vec(0..0x30_u8, 0..24), value: u64) {
            let registers = Registers::of_perf(Arch::X86_64, |_| Some(value));
            let step = table(&program).rule(0x1010).and_then(|rule| rule.apply(&registers, true, &|at| Some(!at)));
            if let Some(crate::stack::rule::Step::Caller(caller)) = step {
                prop_assert!(caller.sp() > registers.sp());
            }
        }
    }
}
