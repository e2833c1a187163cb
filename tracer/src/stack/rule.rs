//! How to get from one frame's registers to its caller's.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Value};

use super::registers::{ARM64_LINK, Arch, Registers};

/// arm64 may sign a return address in the bits above these.
pub const ADDRESS_BITS: u64 = u64::MAX >> 16;
/// The register that holds a system call's result.
const RESULT: u16 = 0;
const MAX_EXPRESSION_STEPS: u32 = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum Rule {
    /// A row of DWARF's table. `cfa` gives the caller's stack pointer.
    Table {
        cfa: Formula,
        saved: Vec<(u16, Saved)>,
    },
    /// The frame takes this many bytes of the stack, and its return address is above them, or on arm64 in the lowest word.
    Sized(u64),
    FramePointer,
    /// The code that a signal handler returns to.
    Signal,
    /// Just after the system call that makes a thread or a process: the parent's rule. The child has no caller.
    Cloned(Box<Rule>),
    /// A runtime's function that changes stacks.
    StackSwitch,
    Outermost,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Formula {
    Register(u16, i64),
    FromCfa(i64),
    Expression(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq)]
pub enum Saved {
    At(Formula),
    Is(Formula),
}

#[expect(
    clippy::large_enum_variant,
    reason = "a box would allocate for every frame"
)]
pub enum Step {
    Caller(Registers),
    Outermost,
}

/// Reads a word of the stack.
pub type Word<'a> = &'a dyn Fn(u64) -> Option<u64>;

impl Rule {
    /// On arm64 a frame pointer may point anywhere in its frame, so a step by one leaves the caller's stack pointer unknown.
    /// This works it out from the caller's own frame pointer, and from where its table says that it saved the one before.
    pub fn mend_sp(&self, registers: &mut Registers) {
        let arch = registers.arch;
        if let (Self::Table { cfa, saved }, Arch::Arm64) = (self, arch)
            && let Formula::Register(base, above_sp) = *cfa
            && base == arch.sp()
            && let Some((_, Saved::At(Formula::FromCfa(to_fp)))) =
                saved.iter().find(|(number, _)| *number == arch.fp())
            && let Some(fp) = registers.get(arch.fp())
        {
            let sp = fp.wrapping_sub(to_fp.wrapping_add(above_sp) as u64);
            if Some(sp) > registers.sp() {
                registers.set(arch.sp(), Some(sp));
            }
        }
    }

    /// `None` if the caller can't be found. `is_return` says that the frame has made a call.
    pub fn apply(&self, registers: &Registers, is_return: bool, word: Word) -> Option<Step> {
        let (arch, sp) = (registers.arch, registers.sp()?);
        let mut caller = registers.clone();
        let (caller_sp, return_address) = match (self, arch) {
            (Self::Outermost, _) => return Some(Step::Outermost),
            (Self::Cloned(_), _) if registers.get(RESULT) == Some(0) => {
                return Some(Step::Outermost);
            }
            (Self::Cloned(parent), _) => return parent.apply(registers, is_return, word),
            (Self::StackSwitch, _) => return None,
            (Self::Signal, _) => {
                return Some(Step::Caller(Registers::of_signal_frame(arch, sp, word)));
            }
            (Self::FramePointer, _) => {
                let fp = registers.get(arch.fp()).filter(|&fp| fp >= sp)?;
                caller.set(arch.fp(), word(fp));
                (fp.checked_add(16)?, word(fp + 8)?)
            }
            (Self::Sized(bytes), Arch::X86_64) => {
                let slot = sp.checked_add(*bytes)?;
                (slot.checked_add(8)?, word(slot)?)
            }
            (Self::Sized(0), Arch::Arm64) => (sp, registers.get(ARM64_LINK)?),
            (Self::Sized(bytes), Arch::Arm64) => (sp.checked_add(*bytes)?, word(sp)?),
            (Self::Table { cfa, saved }, _) => {
                let link = arch.pick(arch.ip(), ARM64_LINK);
                // Only arm64's innermost frame may have its return address in a register still.
                if saved.iter().all(|(number, _)| *number != link)
                    && (is_return || arch == Arch::X86_64)
                {
                    return Some(Step::Outermost);
                }
                let cfa = cfa.value(registers, None, word)?;
                caller.set(arch.sp(), Some(cfa));
                for (number, saved) in saved {
                    caller.set(*number, saved.value(*number, registers, cfa, word));
                }
                (caller.sp()?, caller.get(link)?)
            }
        };
        if return_address == 0 {
            return Some(Step::Outermost);
        }
        caller.set(arch.sp(), Some(caller_sp));
        caller.set(
            arch.ip(),
            Some(return_address & arch.pick(u64::MAX, ADDRESS_BITS)),
        );
        (caller_sp > sp || (caller_sp == sp && !is_return)).then_some(Step::Caller(caller))
    }
}

impl Saved {
    fn value(&self, number: u16, registers: &Registers, cfa: u64, word: Word) -> Option<u64> {
        match self {
            Self::Is(formula) => formula.value(registers, Some(cfa), word),
            Self::At(formula) => {
                let slot = formula.value(registers, Some(cfa), word)?;
                // An epilogue keeps the rule of a register that it has popped.
                let was_popped = || {
                    registers
                        .get(number)
                        .filter(|_| Some(slot) < registers.sp())
                };
                word(slot).or_else(was_popped)
            }
        }
    }
}

impl Formula {
    fn value(&self, registers: &Registers, cfa: Option<u64>, word: Word) -> Option<u64> {
        match self {
            Self::Register(number, offset) => {
                Some(registers.get(*number)?.wrapping_add_signed(*offset))
            }
            Self::FromCfa(offset) => Some(cfa?.wrapping_add_signed(*offset)),
            Self::Expression(code) => evaluate(code, registers, cfa, word),
        }
    }
}

fn evaluate(code: &[u8], registers: &Registers, cfa: Option<u64>, word: Word) -> Option<u64> {
    let encoding = gimli::Encoding {
        address_size: 8,
        format: gimli::Format::Dwarf32,
        version: 4,
    };
    let mut evaluation = gimli::Evaluation::new(EndianSlice::new(code, LittleEndian), encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresMemory {
                address, size: 8, ..
            } => evaluation.resume_with_memory(Value::Generic(word(address)?)),
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(registers.get(register.0)?))
            }
            _ => return None,
        };
    }
}
