//! Steps from one frame in the code cache to its possible callers, with no frame pointer.
//!
//! A frame that has called Java code has only one: an interpreted frame links to it, and a compiled one has a fixed size.
//! One that was interrupted, or that has called a stub or native code, may be half built or have pushed more.

use std::rc::Rc;

use super::blob::{Blob, Kind, Nmethod};
use super::flow;
use super::instructions::{self, Built};
use super::layout::Layout;
use crate::stack::registers::ARM64_LINK;
use crate::stack::rule::{ADDRESS_BITS, Word};
use crate::stack::{Arch, Registers};

/// How far to look for a return address that is not where it should be. A stub may have saved every vector register.
const SEARCHED_WORDS: u64 = 384;
/// Compiled code passes some stubs their arguments on the stack.
const STUB_ARGUMENT_WORDS: u64 = 4;
/// The most that a method's arguments and locals can take.
const MAX_LOCALS_BYTES: u64 = 1 << 20;

/// The slots of an interpreted frame, in words below its frame pointer.
const CALLERS_SP_SLOT: u64 = 1;
const METHOD_SLOT: u64 = 3;

/// x86-64's registers, by their DWARF numbers.
const RAX: u16 = 0;
const RBX: u16 = 3;
const R13: u16 = 13;

/// What one frame on the stack is running.
#[derive(Clone, Debug)]
pub enum Activation {
    /// The address of its bytecode is the first of these that is in the method: one from a register, and the one last saved.
    Interpreted {
        method: u64,
        bytecodes: [Option<u64>; 2],
    },
    /// `point` is the offset at which the JVM describes what it is doing. A prologue or an epilogue has none.
    Compiled { blob: Rc<Blob>, point: Option<u32> },
    /// The JVM's own code, or the interpreter between two methods.
    Stub(Rc<Blob>),
    /// A virtual thread's outer frames, which are copied back from the heap only as it returns to them.
    Frozen,
}

/// How the walk came to a frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Via {
    /// It is the innermost, at any instruction.
    Interrupt,
    /// It has called native code or a stub, and may have pushed registers first.
    NativeCall,
    JavaCall,
    /// It has called a stub, to go by an address that was found on the stack.
    Search,
}

#[derive(Clone, Copy, Debug)]
pub struct Frame {
    pub pc: u64,
    sp: u64,
    /// Compiled code uses it as any other register, but saves it for an interpreted caller.
    fp: u64,
    via: Via,
}

/// What a frame is running, and its possible callers, likeliest first.
pub type Step = (Activation, Vec<Frame>);

/// One thread's stack.
pub struct Stack<'a> {
    pub layout: &'a Layout,
    /// Those of the innermost frame.
    pub registers: &'a Registers,
    pub word: Word<'a>,
    /// Whether an address is in native code.
    pub is_in_file: &'a dyn Fn(u64) -> bool,
}

impl Stack<'_> {
    fn arch(&self) -> Arch {
        self.registers.arch
    }

    pub fn innermost(&self, is_return: bool) -> Option<Frame> {
        Some(Frame {
            pc: self.registers.ip()?,
            sp: self.registers.sp()?,
            fp: self.registers.get(self.arch().fp()).unwrap_or(0),
            via: if is_return {
                Via::NativeCall
            } else {
                Via::Interrupt
            },
        })
    }

    /// `None` if the frame can't be a true one.
    pub fn step(&self, frame: Frame, blob: Rc<Blob>) -> Option<Step> {
        match &blob.kind {
            Kind::Interpreter => match self.between_methods(frame) {
                Some(caller) => Some((Activation::Stub(blob), vec![caller])),
                None => self.interpreted(frame),
            },
            Kind::Compiled(nmethod) => self.compiled(frame, &blob, nmethod),
            Kind::Stub => self.stub(frame, blob),
        }
    }

    /// The registers of native code, if the walk comes out to it at this frame.
    pub fn exit(&self, frame: Frame, blob: Option<&Blob>) -> Option<Registers> {
        // Native code calls Java through the call stub or through an upcall stub, and both keep a frame pointer.
        let is_upcall = |name: &str| name.starts_with("upcall") || name.starts_with("Upcall");
        let is_entry = frame.pc == self.layout.call_stub_return
            || (frame.via == Via::JavaCall && blob.is_some_and(|it| is_upcall(it.id.name())));
        let native = match frame.via {
            _ if is_entry && frame.fp >= frame.sp => self.linked_at(frame.fp, Via::NativeCall)?,
            // The JVM's own C++ calls a few stubs too.
            Via::NativeCall if blob.is_none() => frame,
            _ => return None,
        };
        (self.is_in_file)(native.pc).then_some(())?;
        let (arch, mut registers) = (self.arch(), self.registers.clone());
        registers.set(arch.ip(), Some(native.pc));
        registers.set(arch.sp(), Some(native.sp));
        registers.set(arch.fp(), Some(native.fp));
        Some(registers)
    }

    fn interpreted(&self, frame: Frame) -> Option<Step> {
        let callers_sp = self.interpreted_callers_sp(frame)?;
        let slot = |words: u64| (self.word)(frame.fp.checked_sub(8 * words)?);
        let register = self.registers.get(self.arch().pick(R13, 22));
        let activation = Activation::Interpreted {
            method: slot(METHOD_SLOT)?,
            bytecodes: [
                register.filter(|_| frame.via == Via::Interrupt),
                slot(self.bytecode_slot()),
            ],
        };
        // The interpreter puts a method's locals below its caller's frame, so it saves where that ended.
        let caller = self.linked_at(frame.fp, Via::JavaCall).map(|caller| Frame {
            sp: caller.sp.max(callers_sp),
            ..caller
        });
        Some((activation, Vec::from_iter(caller)))
    }

    fn bytecode_slot(&self) -> u64 {
        match self.layout.version {
            8 => 7,
            _ => self.arch().pick(8, 9),
        }
    }

    /// `None` unless the frame pointer is that of an interpreted frame.
    fn interpreted_callers_sp(&self, frame: Frame) -> Option<u64> {
        let slot = frame.fp.checked_sub(8 * CALLERS_SP_SLOT)?;
        let callers_sp = (self.word)(slot).filter(|_| slot >= frame.sp)?;
        (callers_sp.abs_diff(frame.fp) <= MAX_LOCALS_BYTES).then_some(callers_sp)
    }

    /// The caller, if the interpreter was interrupted as it entered or left a method, and so has no whole frame.
    fn between_methods(&self, frame: Frame) -> Option<Frame> {
        (frame.via == Via::Interrupt).then_some(())?;
        let register = |number| self.registers.get(number);
        let is_code = |address: &u64| self.layout.heap_of(*address).is_some();
        let is_near = |address: &u64| address.abs_diff(frame.sp) <= MAX_LOCALS_BYTES;
        let caller = |pc, sp: Option<u64>| Frame {
            pc,
            sp: sp.filter(is_near).unwrap_or(frame.sp).max(frame.sp),
            fp: frame.fp,
            via: Via::NativeCall,
        };
        if self.arch() == Arch::Arm64 {
            // The link register has the return address until the frame is built, and again once it is taken down.
            let link = register(ARM64_LINK)? & ADDRESS_BITS;
            let callers_sp = register(if self.layout.version >= 19 { 19 } else { 13 });
            let has_own_frame =
                (self.linked_at(frame.fp, Via::JavaCall)).is_some_and(|it| it.pc == link);
            let is_entering = callers_sp.as_ref().is_some_and(is_near) && !has_own_frame;
            return (is_entering && is_code(&link)).then(|| caller(link, callers_sp));
        }
        // The frame pointer is set before the slots below it are pushed.
        if (frame.sp..frame.sp.saturating_add(8 * self.bytecode_slot())).contains(&frame.fp) {
            let linked = self.linked_at(frame.fp, Via::NativeCall)?;
            let sp = self.interpreted_callers_sp(frame).or(register(R13))?;
            return Some(Frame {
                sp: sp.max(linked.sp),
                ..linked
            });
        }
        let on_top = (self.word)(frame.sp).filter(is_code);
        match register(R13)? {
            // On the way in, r13 has the caller's stack pointer, and the return address is on the stack or in rax.
            r13 if is_near(&r13) && !(frame.sp..r13).contains(&frame.fp) => {
                let pc = on_top.or(register(RAX).filter(is_code))?;
                Some(caller(pc, Some(r13)))
            }
            // On the way out, rbx has the first, and the second is popped into r13.
            r13 => Some(caller(on_top.or(Some(r13).filter(is_code))?, register(RBX))),
        }
    }

    fn compiled(&self, frame: Frame, blob: &Rc<Blob>, nmethod: &Nmethod) -> Option<Step> {
        let pc = match nmethod.deopt_handlers.contains(&frame.pc) {
            true => (self.word)(frame.sp.checked_add(nmethod.original_pc_offset)?)?,
            false => frame.pc,
        };
        let offset = u32::try_from(pc.checked_sub(blob.id.code.start)?).ok()?;
        let (done, next) = nmethod.instructions.split_at_checked(offset as usize)?;
        let (arch, size) = (self.arch(), blob.frame_bytes);
        let has_point = nmethod.point_from(offset) == Some(offset);
        let is_in_prologue = pc < blob.frame_complete;
        let built = match frame.via {
            Via::Interrupt if is_in_prologue => instructions::in_prologue(arch, done, next),
            Via::Interrupt => instructions::in_body(arch, done, next, size),
            _ if has_point || instructions::ends_in_call(arch, done) => Built::All,
            _ => return None,
        };
        let point = match frame.via {
            Via::NativeCall | Via::JavaCall | Via::Search if has_point => Some(offset),
            _ if is_in_prologue || built != Built::All => None,
            _ => flow::point_for(arch, nmethod, offset),
        };
        let mut callers = Vec::from_iter(self.caller(frame, built, size));
        if frame.via == Via::Interrupt {
            let others = [Built::All, Built::Nothing, Built::Link].into_iter();
            let others = others.filter(|&other| other != built);
            callers.extend(others.filter_map(|other| self.caller(frame, other, size)));
        }
        let pushed_words = match frame.via {
            Via::JavaCall => 0,
            Via::Search => STUB_ARGUMENT_WORDS,
            Via::Interrupt | Via::NativeCall => SEARCHED_WORDS,
        };
        callers.extend(self.search(frame.sp.saturating_add(size), pushed_words));
        let blob = blob.clone();
        Some((Activation::Compiled { blob, point }, callers))
    }

    fn stub(&self, frame: Frame, blob: Rc<Blob>) -> Option<Step> {
        let is_interrupted = match frame.via {
            Via::Interrupt => true,
            Via::NativeCall => false,
            // The last frame that has been copied back returns to a stub. Only arguments and the continuation's entry come before its carrier's frames.
            Via::JavaCall if blob.id.name().to_lowercase().contains("continuation") => {
                let carrier = self
                    .search(frame.sp, SEARCHED_WORDS)
                    .filter(|it| it.sp % 16 == 0);
                return Some((Activation::Frozen, carrier.collect()));
            }
            Via::JavaCall | Via::Search => return None,
        };
        let is_built = blob.frame_bytes > 0 && (!is_interrupted || frame.pc >= blob.frame_complete);
        let by_size = self.caller(frame, Built::All, blob.frame_bytes);
        // In a stub that has not set it, the frame pointer may still be that of an outer, interpreted frame.
        let has_own_fp = frame.fp >= frame.sp && self.interpreted_callers_sp(frame).is_none();
        let by_pointer = self
            .linked_at(frame.fp, Via::NativeCall)
            .filter(|_| has_own_fp);
        // arm64's link register keeps the return address after a frame is built.
        let is_frameless = |it: &Frame| {
            self.arch() == Arch::X86_64 || by_pointer.is_none_or(|own| own.pc != it.pc)
        };
        let frameless = self.caller(frame, Built::Nothing, 0).filter(is_frameless);
        let likely = [
            by_size.filter(|_| is_built),
            frameless.filter(|_| is_interrupted),
            by_pointer,
        ];
        let likely = likely.into_iter().flatten().map(|caller| Frame {
            via: Via::NativeCall,
            ..caller
        });
        // A stub's own frame is full of stale return addresses, so the search starts above it where that is known.
        let (start, fp) = match by_pointer {
            Some(own) if own.sp - frame.sp <= 8 * SEARCHED_WORDS => (own.sp, own.fp),
            _ => (frame.sp, frame.fp),
        };
        let found = self.search(start, SEARCHED_WORDS).map(|caller| Frame {
            fp,
            via: Via::Search,
            ..caller
        });
        let callers = likely.chain(found).collect();
        Some((Activation::Stub(blob), callers))
    }

    /// The caller of a frame that takes `size` bytes when it is whole.
    fn caller(&self, frame: Frame, built: Built, size: u64) -> Option<Frame> {
        let end = frame.sp.checked_add(size)?;
        let (pc, sp) = match (built, self.arch()) {
            (Built::All, _) => {
                return self.linked_at(frame.sp.checked_add(size.checked_sub(16)?)?, Via::JavaCall);
            }
            (Built::Link, _) => return self.linked_at(frame.sp, Via::JavaCall),
            (Built::Nothing, Arch::X86_64) => ((self.word)(frame.sp)?, frame.sp.checked_add(8)?),
            (Built::Space, Arch::X86_64) => ((self.word)(end.checked_sub(8)?)?, end),
            (Built::Nothing, Arch::Arm64) => {
                (self.registers.get(ARM64_LINK)? & ADDRESS_BITS, frame.sp)
            }
            (Built::Space, Arch::Arm64) => (self.registers.get(ARM64_LINK)? & ADDRESS_BITS, end),
        };
        let (fp, via) = (frame.fp, Via::JavaCall);
        Some(Frame { pc, sp, fp, via })
    }

    /// The caller whose frame pointer is saved at an address, with the return address above it.
    fn linked_at(&self, address: u64, via: Via) -> Option<Frame> {
        let sp = address.checked_add(16)?;
        Some(Frame {
            pc: (self.word)(sp - 8)? & self.arch().pick(u64::MAX, ADDRESS_BITS),
            sp,
            fp: (self.word)(address)?,
            via,
        })
    }

    /// Each address in the code cache that is in some words of the stack, as a caller whose frame pointer is saved below it.
    fn search(&self, start: u64, words: u64) -> impl Iterator<Item = Frame> {
        let slots = (0..words).map_while(move |word| start.checked_add(8 * word));
        let words = slots.map_while(|slot| Some((slot, (self.word)(slot)?)));
        let in_code = words.filter(|(_, word)| self.layout.heap_of(*word).is_some());
        in_code.filter_map(|(slot, pc)| {
            Some(Frame {
                pc,
                sp: slot.checked_add(8)?,
                fp: (self.word)(slot.checked_sub(8)?).unwrap_or(0),
                via: Via::JavaCall,
            })
        })
    }
}
