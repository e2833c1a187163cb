//! A small JVM with one thread, built in a vector, for property tests and for the fuzzer. Every field of it is a word.

use std::hint::black_box;
use std::rc::Rc;

use super::blob::{Blob, BlobId};
use super::layout::Layout;
use super::memory::Memory;
use super::method::Method;
use super::step::{Activation, Stack};
use super::unwind;
use super::vm_structs::Exports;
use crate::stack::{Arch, Registers};

/// Each type that is described, with its fields in order.
const TYPES: [(&str, &str); 9] = [
    ("HeapBlock", "HeapBlock::Header::_used"),
    (
        "nmethod",
        "CodeBlob::_name CodeBlob::_code_begin CodeBlob::_code_end CodeBlob::_frame_size CodeBlob::_frame_complete_offset \
         CompiledMethod::_method CompiledMethod::_scopes_data_begin CompiledMethod::_deopt_handler_begin \
         CompiledMethod::_deopt_mh_handler_begin nmethod::_compile_id nmethod::_orig_pc_offset nmethod::_metadata_offset \
         nmethod::_scopes_pcs_offset nmethod::_dependencies_offset",
    ),
    ("PcDesc", "PcDesc::_pc_offset PcDesc::_scope_decode_offset"),
    ("Method", "Method::_constMethod Method::_access_flags"),
    (
        "ConstMethod",
        "ConstMethod::_constants ConstMethod::_constMethod_size ConstMethod::_flags ConstMethod::_code_size ConstMethod::_name_index",
    ),
    (
        "ConstantPool",
        "ConstantPool::_pool_holder ConstantPool::_source_file_name_index",
    ),
    ("Klass", "Klass::_name"),
    ("Symbol", "Symbol::_length Symbol::_body"),
    (
        "CodeHeap",
        "VirtualSpace::_low_boundary VirtualSpace::_high_boundary CodeHeap::_log2_segment_size",
    ),
];
const HEADER_BYTES: u64 = 14 * 8;
const SEGMENT_BYTES: u64 = 64;
const CODE_BYTES: u64 = 32;
/// Where a compiled method's one call returns to, and its handler for deoptimisation.
const CALL_OFFSET: u64 = 16;
const HANDLER_OFFSET: u64 = 24;
const BYTECODES: u64 = 256;
/// The code heap is the start of the memory, after the null page.
const HEAP: std::ops::Range<u64> = 0x1000..0x5000;
pub const NATIVE_CALLER: u64 = 0x7000_0000;

/// A method, by a number, at a line below [`BYTECODES`].
pub type Place = (u8, u8);

#[derive(Clone, Debug)]
pub enum Call {
    Interpreted(Place),
    Compiled {
        /// Outermost first.
        places: Vec<Place>,
        spills: u8,
        is_deoptimised: bool,
    },
}

pub struct Fake {
    pub bytes: Vec<u8>,
    pub exports: Exports,
    version: u64,
    arch: Arch,
    segment_map: u64,
    next_block: u64,
    interpreter: u64,
    call_stub_return: u64,
}

impl Memory for Vec<u8> {
    fn word(&self, address: u64) -> Option<u64> {
        (address >= HEAP.start).then_some(())?;
        Some(u64::from_ne_bytes(
            *self.get(address as usize..)?.first_chunk()?,
        ))
    }

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        Some(self.get(address as usize..)?.get(..length)?.to_vec())
    }
}

/// Appends a number in the coding `UNSIGNED5`.
pub fn push_unsigned(bytes: &mut Vec<u8>, version: u64, mut number: u32) {
    let excluded = u32::from(version >= 20);
    for _ in 0..4 {
        let Some(rest) = number.checked_sub(192 - excluded) else {
            break;
        };
        bytes.push(192 + (rest % 64) as u8);
        number = rest / 64;
    }
    bytes.push((number + excluded) as u8);
}

pub fn line_table(version: u64, lines: &[(u16, u16)]) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::new(), (0, 0));
    for (index, line) in lines.iter().map(|it| (i32::from(it.0), i32::from(it.1))) {
        match (index - last.0, line - last.1) {
            (index @ 1..31, line @ 0..8) => bytes.push((index << 3 | line) as u8),
            (index, line) => {
                bytes.push(0xff);
                for step in [index, line] {
                    push_unsigned(&mut bytes, version, (step << 1 ^ step >> 31) as u32);
                }
            }
        }
        last = (index, line);
    }
    bytes.push(0);
    bytes
}

fn bytes_of(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

impl Fake {
    pub fn new(version: u64, arch: Arch) -> Self {
        let mut fake = Self {
            bytes: vec![0; HEAP.end as usize],
            exports: Exports::default(),
            version,
            arch,
            segment_map: 0,
            next_block: HEAP.start,
            interpreter: 0,
            call_stub_return: 0,
        };
        fake.segment_map = fake.add(&[0xff; ((HEAP.end - HEAP.start) / SEGMENT_BYTES) as usize]);
        fake.interpreter = fake.blob("Interpreter", 0, 0, [&[]; 3]);
        fake.call_stub_return = fake.blob("StubRoutines", 0, 0, [&[]; 3]) + CALL_OFFSET;
        fake.describe();
        fake
    }

    fn add(&mut self, bytes: &[u8]) -> u64 {
        let address = self.bytes.len();
        self.bytes.extend(bytes);
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        address as u64
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.add(&bytes_of(words))
    }

    fn text(&mut self, text: &str) -> u64 {
        self.add(format!("{text}\0").as_bytes())
    }

    fn symbol(&mut self, text: &str) -> u64 {
        self.add(&[&text.len().to_ne_bytes(), text.as_bytes()].concat())
    }

    /// Writes the tables of fields and of types.
    fn describe(&mut self) {
        let heap = self.words(&[
            HEAP.start,
            HEAP.end,
            SEGMENT_BYTES.ilog2().into(),
            self.segment_map,
        ]);
        let variables = [
            ("CodeCache::_heap", heap),
            (
                "StubRoutines::_call_stub_return_address",
                self.call_stub_return,
            ),
            ("Abstract_VM_Version::_vm_major_version", self.version),
            ("Abstract_VM_Version::_vm_security_version", 0),
        ];
        let mut members = vec![("CodeHeap::_memory", 0, 0), ("CodeHeap::_segmap", 0, 24)];
        members.extend(variables.map(|(name, value)| (name, 1, self.words(&[value]))));
        let (word, mut structs) = (self.text("address"), Vec::new());
        let mut types = vec![word, 8];
        for (name, fields) in TYPES {
            let fields = Vec::from_iter(fields.split(' ').zip(0..));
            types.extend([self.text(name), 8 * fields.len() as u64]);
            members.extend(fields.into_iter().map(|(name, place)| (name, 0, 8 * place)));
        }
        for (name, is_static, offset) in members {
            let (owner, name) = name.rsplit_once("::").expect("a member's name");
            structs.extend([self.text(owner), self.text(name), word, is_static, offset]);
        }
        let [structs, types] = [structs, types].map(|table| self.words(&[table, vec![0]].concat()));
        for (name, value) in [
            ("Structs", structs),
            ("StructEntryArrayStride", 40),
            ("StructEntryTypeNameOffset", 0),
            ("StructEntryFieldNameOffset", 8),
            ("StructEntryTypeStringOffset", 16),
            ("StructEntryIsStaticOffset", 24),
            ("StructEntryOffsetOffset", 32),
            ("StructEntryAddressOffset", 32),
            ("Types", types),
            ("TypeEntryArrayStride", 16),
            ("TypeEntryTypeNameOffset", 0),
            ("TypeEntrySizeOffset", 8),
        ] {
            let address = self.words(&[value]);
            self.exports.0.insert(name.into(), address);
        }
    }

    /// Returns its address, and that of its bytecode at the line.
    fn method(&mut self, (number, line): Place) -> (u64, u64) {
        let [class, name, file] =
            ["shop/Cart", &format!("m{number}"), "Cart.java"].map(|it| self.symbol(it));
        let class = self.words(&[class]);
        let pool = self.words(&[class, 2, 0, name, file]);
        let lines = line_table(self.version, &[(0, 0), (line.into(), line.into())]);
        let total_words = 5 + (BYTECODES + lines.len() as u64).div_ceil(8);
        let constant = self.words(&[pool, total_words, 1, BYTECODES, 1]);
        let bytecodes = self.add(&[vec![0; BYTECODES as usize], lines].concat());
        (self.words(&[constant, 0]), bytecodes + u64::from(line))
    }

    /// Returns the address of its code, which its metadata, its scopes and its points follow.
    fn blob(&mut self, name: &str, frame_words: u64, method: u64, parts: [&[u8]; 3]) -> u64 {
        let (block, header) = (self.next_block, self.next_block + 8);
        let (code, metadata) = (header + HEADER_BYTES, HEADER_BYTES + CODE_BYTES);
        let scopes = metadata + parts[0].len() as u64;
        let points = scopes + parts[1].len() as u64;
        let end = points + parts[2].len() as u64;
        let handler = code + HANDLER_OFFSET;
        let head = [
            1,
            self.text(name),
            code,
            code + CODE_BYTES,
            frame_words,
            0,
            method,
        ];
        let rest = [
            header + scopes,
            handler,
            handler,
            block,
            0,
            metadata,
            points,
            end,
        ];
        let code_bytes = vec![0; CODE_BYTES as usize];
        let whole = [bytes_of(&head), bytes_of(&rest), code_bytes, parts.concat()].concat();
        self.bytes[block as usize..][..whole.len()].copy_from_slice(&whole);
        let (first, count) = (
            (block - HEAP.start) / SEGMENT_BYTES,
            (8 + end).div_ceil(SEGMENT_BYTES),
        );
        for segment in 0..count {
            self.bytes[(self.segment_map + first + segment) as usize] = segment.min(2) as u8;
        }
        self.next_block += count * SEGMENT_BYTES;
        code
    }

    fn nmethod(&mut self, places: &[Place], frame_words: u64) -> u64 {
        let methods = Vec::from_iter(places.iter().map(|&place| self.method(place).0));
        let (mut scopes, mut scope) = (vec![0xff], 0);
        for (method, &(_, line)) in (1..).zip(places) {
            let caller = std::mem::replace(&mut scope, scopes.len() as u32);
            for number in [caller, method, u32::from(line) + 1] {
                push_unsigned(&mut scopes, self.version, number);
            }
        }
        scopes.resize(scopes.len().next_multiple_of(8), 0);
        let points = bytes_of(&[u64::MAX, 0, CALL_OFFSET, scope.into(), CODE_BYTES, 0]);
        self.blob(
            "nmethod",
            frame_words,
            methods[0],
            [&bytes_of(&methods), &scopes, &points],
        )
    }

    /// Builds a stack of calls, outermost first. Returns the registers with which native code returns to the last, which has pushed some words.
    pub fn stack(&mut self, calls: &[Call], pushed: u64) -> Registers {
        const STACK_BYTES: usize = 4096;
        let top = self.add(&[0; STACK_BYTES]) + STACK_BYTES as u64;
        // From the top down.
        let mut stack = vec![NATIVE_CALLER, 0];
        let sp = |stack: &Vec<u64>| top - 8 * stack.len() as u64;
        let (mut pc, mut fp) = (self.call_stub_return, sp(&stack));
        for call in calls {
            match call {
                Call::Interpreted(place) => {
                    let (callers_sp, (method, bytecode)) = (sp(&stack), self.method(*place));
                    // Two locals come first.
                    stack.extend([0, 0, pc, fp]);
                    (pc, fp) = (self.interpreter + CALL_OFFSET, sp(&stack));
                    stack.extend([callers_sp, 0, method]);
                    stack.extend(vec![0; self.arch.pick(4, 5)]);
                    stack.push(bytecode);
                }
                Call::Compiled {
                    places,
                    spills,
                    is_deoptimised,
                } => {
                    let code = self.nmethod(places, u64::from(*spills) + 3);
                    stack.extend([pc, fp]);
                    // What an earlier call left there looks like a return address.
                    stack.extend(vec![pc; usize::from(*spills)]);
                    (pc, fp) = (code + CALL_OFFSET, 7);
                    stack.push(match is_deoptimised {
                        true => std::mem::replace(&mut pc, code + HANDLER_OFFSET),
                        false => 0,
                    });
                }
            }
        }
        stack.extend(vec![0; pushed as usize]);
        let (bottom, mut registers) = (sp(&stack), Registers::of_perf(self.arch, |_| None));
        stack.reverse();
        self.bytes[bottom as usize..top as usize].copy_from_slice(&bytes_of(&stack));
        for (number, value) in [
            (self.arch.ip(), pc),
            (self.arch.sp(), bottom),
            (self.arch.fp(), fp),
        ] {
            registers.set(number, Some(value));
        }
        registers
    }

    /// The names of a stack's frames, innermost first, and the address in native code that it returns to.
    pub fn walk(&self, registers: &Registers, is_return: bool) -> (Vec<String>, Option<u64>) {
        let memory = &self.bytes;
        let Ok(layout) = &Layout::read(memory, &self.exports) else {
            return Default::default();
        };
        let stack = Stack {
            layout,
            registers,
            word: &|address| memory.word(address),
            is_in_file: &|address| address == NATIVE_CALLER,
        };
        let blob_at = |address| Blob::read(memory, layout, BlobId::at(memory, layout, address)?);
        let run = unwind::run(&stack, is_return, &mut |address| {
            blob_at(address).map(Rc::new)
        });
        let methods = run
            .activations
            .iter()
            .flat_map(|activation| match activation {
                Activation::Interpreted { method, bytecodes } => {
                    let index = Method::read(memory, layout, *method)
                        .and_then(|it| it.index_of(bytecodes[1]?));
                    vec![(*method, index)]
                }
                Activation::Compiled { blob, point } => blob.methods_at(*point),
                Activation::Stub(_) | Activation::Frozen => Vec::new(),
            });
        let name = |(address, index): (u64, Option<u32>)| {
            let method = Method::read(memory, layout, address)?;
            Some(method.frame(index).to_string())
        };
        (
            methods.filter_map(name).collect(),
            run.caller.and_then(|it| it.ip()),
        )
    }
}

/// The first byte chooses a JVM. Each twelve that follow overwrite one of the words in use, or a register.
pub fn fuzz(data: &[u8]) {
    let Some((&choice, damage)) = data.split_first() else {
        return;
    };
    let is_set = |bit: u8| choice >> bit & 1 != 0;
    let arch = if is_set(0) { Arch::Arm64 } else { Arch::X86_64 };
    let mut fake = Fake::new(if is_set(1) { 21 } else { 17 }, arch);
    let compiled = Call::Compiled {
        places: vec![(1, 10), (2, 200)],
        spills: 2,
        is_deoptimised: is_set(2),
    };
    let calls = [compiled.clone(), Call::Interpreted((3, 30)), compiled];
    let mut registers = fake.stack(&calls[..2 + usize::from(is_set(3))], 0);
    let slots = (0..fake.bytes.len()).step_by(8);
    let used = Vec::from_iter(slots.filter(|&it| fake.bytes[it..][..8] != [0; 8]));
    for &[low, high, is_register, is_pointer, value @ ..] in damage.as_chunks::<12>().0 {
        let (place, mut value) = (u16::from_le_bytes([low, high]), u64::from_le_bytes(value));
        if is_pointer & 1 != 0 {
            value %= fake.bytes.len() as u64;
        }
        match is_register & 7 {
            0 => registers.set(place % 33, Some(value)),
            _ => fake.bytes[used[usize::from(place) % used.len()]..][..8]
                .copy_from_slice(&value.to_ne_bytes()),
        }
    }
    black_box(fake.walk(&registers, is_set(4)));
}
